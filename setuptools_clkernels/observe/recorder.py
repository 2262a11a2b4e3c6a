"""Runs inside a recorded process, and notes each program that it builds and each way that it launches one."""

from __future__ import annotations

import functools
from typing import Any

import pyopencl as cl

from ..runtime import internals, repair
from ..runtime.errors import SourceError
from ..runtime.text.directives import as_text
from ..runtime.text.keys import tree_key, without_paths
from ..runtime.text.options import options_in_force, sort_defines
from ..runtime.text.tree import TEXT, DiskTree, Tree
from ..settings.launch import Launch
from . import launches, notes


class _Recorder:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.keys: dict[int, str | None] = {}  # by the driver's handle of a program
        self.noted: set[object] = set()

    def note(self, identity: object, **note: object) -> None:
        if identity not in self.noted:
            notes.write(self.folder, **note)
            self.noted.add(identity)

    def built(self, program: cl.Program, source: str | bytes | None, options: internals.Options) -> None:
        self.keys[program.int_ptr] = None
        if source is None:
            return
        try:
            flags, folders = options_in_force(options)
            flags = sort_defines(flags)
            tree = DiskTree.of_text(as_text(source, TEXT), folders)
            key = tree_key(tree, flags)
            texts = {name: without_paths(text) for name, text in tree.texts.items()}
            links = {
                name: {without_paths(f"#include {spelling}")[9:]: header for spelling, header in found.items()}
                for name, found in tree.links.items()
            }
            if tree_key(Tree(tree.sources, texts, links), flags) != key:
                raise SourceError("its headers can't be told apart without their absolute paths")
        except SourceError as error:
            self.note(str(error), skipped=str(error))
        else:
            self.keys[program.int_ptr] = key
            self.note(key, key=key, texts=texts, links=links, options=flags, forced=options_in_force(None)[0])

    def launched(self, kernel: cl.Kernel, launch: Launch, *unused: object) -> None:
        if key := self.keys.get(kernel.program.int_ptr):
            self.note((key, launch), key=key, launch=launch)


def install(folder: str) -> None:
    recorder = _Recorder(folder)
    build: Any = cl.Program.build
    link: Any = cl.link_program

    @functools.wraps(build)
    def recording_build(self: cl.Program, options: Any = None, *args: Any, **kwargs: Any) -> Any:
        options = options if options is None or isinstance(options, str) else list(options)
        repair.mend_all(internals.context_of(self))
        result = build(self, options, *args, **kwargs)
        recorder.built(self, internals.source_of(self), options)
        return result

    @functools.wraps(link)
    def recording_link(*args: Any, **kwargs: Any) -> Any:
        program = link(*args, **kwargs)
        recorder.built(program, None, None)  # it may have been given the handle of a program that is gone
        return program

    cl.Program.build, cl.link_program = recording_build, recording_link  # type: ignore[method-assign]
    launches.watch(recorder.launched)
    internals.shared("observers").append(recorder.built)  # programs that came from binaries
