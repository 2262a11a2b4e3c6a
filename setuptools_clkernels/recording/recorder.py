"""Runs inside a recorded process, and notes each program that it builds and each way that it launches one.

A note is one line of JSON, appended at once to a file of the process's own: children that are forked or
that leave by os._exit lose nothing.
"""

from __future__ import annotations

import functools
import json
import os
import threading
from typing import Any

from ..launch import Launch
from ..runtime.errors import SourceError
from ..runtime.loader import shared
from ..runtime.text.directives import as_text
from ..runtime.text.keys import tree_key, without_paths
from ..runtime.text.options import options_in_force
from ..runtime.text.tree import TEXT, DiskTree, Tree


class _Recorder:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.keys: dict[int, str | None] = {}  # by the driver's handle of a program
        self.noted: set[object] = set()

    def note(self, identity: object, **note: object) -> None:
        if identity not in self.noted and os.path.isdir(self.folder):  # a daemon may outlive the recording
            path = os.path.join(self.folder, f"{os.getpid()}-{threading.get_ident()}.jsonl")
            with open(path, "a", encoding="ascii") as file:
                file.write(f"\n{json.dumps(note)}\n")
            self.noted.add(identity)

    def built(self, program: Any, source: str | bytes | None, options: Any) -> None:
        self.keys[program.int_ptr] = None
        if source is None:
            return
        try:
            flags, folders = options_in_force(options)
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
            self.note(key, key=key, texts=texts, links=links, options=flags)

    def launched(self, kernel: Any, global_size: Any, local_size: Any, offset: Any) -> None:
        key = self.keys.get(kernel.program.int_ptr)
        if key and all(global_size):
            local = None if local_size is None else tuple(local_size)
            launch = Launch.of(kernel.function_name, local, global_size, offset is not None and any(offset))
            self.note((key, launch), key=key, launch=launch)


def install(cl: Any, folder: str) -> None:
    recorder = _Recorder(folder)
    build, link, enqueue = cl.Program.build, cl.link_program, cl.enqueue_nd_range_kernel

    @functools.wraps(build)
    def recording_build(self: Any, options: Any = None, *args: Any, **kwargs: Any) -> Any:
        options = options if options is None or isinstance(options, str) else list(options)
        result = build(self, options, *args, **kwargs)
        recorder.built(self, vars(self).get("_source"), options)
        return result

    @functools.wraps(link)
    def recording_link(*args: Any, **kwargs: Any) -> Any:
        program = link(*args, **kwargs)
        recorder.built(program, None, None)  # it may have been given the handle of a program that is gone
        return program

    def recording_enqueue(
        queue: Any,
        kernel: Any,
        global_work_size: Any,
        local_work_size: Any,
        global_work_offset: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        event = enqueue(queue, kernel, global_work_size, local_work_size, global_work_offset, *args, **kwargs)
        recorder.launched(kernel, global_work_size, local_work_size, global_work_offset)
        return event

    cl.Program.build, cl.link_program = recording_build, recording_link
    # Calling a Kernel goes through the second name.
    cl.enqueue_nd_range_kernel = cl._cl.enqueue_nd_range_kernel = recording_enqueue
    shared("observers").append(recorder.built)  # programs that came from binaries
