"""Deals with a miss: logs it, asks the other bundles, and builds the source."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from .errors import MissError
from .explain import explain
from .lookup import Request, load_mode
from .origin import ORIGIN, Explanation, Origin, log
from .patches.internals import shared
from .patches.programs import DECIDED


def after_a_miss(request: Request, context: cl.Context, miss: Sequence[Any]) -> cl.Program:
    """Return a program from another bundle, as a companion wheel may have it, or from source."""
    origin = Origin(functools.partial(explain, request, *miss))
    program, options = cl.Program(context, request.source()), request.options or []
    vars(program)[DECIDED] = request.is_declared
    try:
        for provider in shared("providers").copy():
            is_own = getattr(provider, "place", None) == request.bundle.path
            if not is_own and provider(program, options):
                return program
        _log(request, origin)
        if load_mode() == "binary":
            reason = f"and CLKERNELS_LOAD is binary: {origin.reason}"
            raise MissError(f"no binary for {request.label}, {reason}")
        assembled = getattr(request, "assembled", None)  # which a Variant has
        if assembled and assembled.tree:
            with assembled.tree.on_disk() as folders:
                program.build([*options, *folders])
        else:
            program.build(options)
    finally:
        del vars(program)[DECIDED]
    vars(program)[ORIGIN] = origin
    return program


def note_intercepted_miss(
    program: Any, request: Request, miss: Sequence[Any], is_last: bool
) -> None:
    """Put the Origin of a miss on someone else's Program. The last bundle to be asked logs it."""
    state, origin = vars(program), Origin(functools.partial(explain, request, *miss))
    if hasattr(type(state.get(ORIGIN)), "defines"):  # then another bundle has missed, and says why
        origin = Origin(functools.partial(_nearer_miss, state[ORIGIN], origin))
    state[ORIGIN] = origin
    if is_last and DECIDED not in state:
        _log(request, origin)


def _nearer_miss(earlier: Any, later: Origin) -> Explanation:
    """Return the explanation of the bundle that has the more similar program."""
    first, second = earlier.explanation(), later.explanation()
    if second.nearness > first.nearness:
        return second
    return Explanation(first.code, first.text, first.nearness, first.defines)


def _log(request: Request, origin: Origin) -> None:
    if log.isEnabledFor(logging.INFO):
        message = "building %s from source: %s"
        log.info(message, request.label, origin.reason, extra={"origin": origin})
