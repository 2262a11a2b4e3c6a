"""Works out what a target's binary needs of another build of the same release of PoCL.

Builds differ in their extensions and features, in their compiler's macros, and in the libraries
that they load. `PoCLTarget.objection` in the runtime checks what this file finds.
"""

import re
import struct
from collections.abc import Iterator
from typing import Any

from ....plan.programs import Program
from ....runtime.drivers.base import Target
from ....runtime.drivers.pocl.archive import FOLDER_AT, Archive, parse, with_folder
from ....runtime.drivers.pocl.targets import EXTENSIONS, ONE_BUILD
from ....runtime.source.directives import code_of, words_used

# These differ between builds, and no query of a device tells how.
_COMPILERS_MACRO = re.compile(
    r"""\b(?:
    __clang_\w+__ | __VERSION__ | __has_(?!include)\w+ | __is_\w+ | __opencl_(?!c_)\w+
    | __(?:PIC|pic|PIE|pie|BLOCKS)__ | __block | __(?:STDC|FPCLASS|MEMORY_SCOPE|FLT16)_\w+
    | __\w+WIDTH__ | LLVM_(?:\d|OLDER)\w+ | CLANG_\w+ | IMG_RW_AQ | CLK_UNORM_INT_101010_2
    | CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE
    )\b""",
    re.VERBOSE,
)
_CLANGS_VERSION = [f"__clang_{part}__" for part in ("major", "minor", "patchlevel", "version")]
# A program may use an extension or a feature without naming it. If its text has one of these keys,
# it depends on those that match the value. Without cl_khr_icd, PoCL's library has another name.
_IMPLIED = {
    "": "cl_khr_icd|cl_khr_fp64|generic_address_space",
    "atom": "atomic",
    "half": "fp16",
    "image": "^images|3d_image_writes",
    "read_write": "read_write_images",
    "sub_group": "subgroup",
    "work_group_": "collective",
}
# Every glibc has these functions, and every build of a PoCL that calls the last has that.
_SURE_SYMBOLS = {"memcpy", "memmove", "memset", "snprintf", "write", "pocl_flush_printf_buffer"}
_SHT_DYNSYM, _STB_GLOBAL = 11, 1  # of ELF


def needs(program: Program, binary: bytes, target: Target) -> dict[str, Any]:
    """Return the binary's metadata: the extensions that matter, and what ties it to one build."""
    code, archive = " ".join([code_of(program.all_text), *program.options]), parse(binary)
    names = set(re.findall(r"\b(?:cl_[a-z]+|__opencl_c)_\w+", code))
    names.update(words_used(code, [*target.extensions, "cl_khr_fp16"]))
    for sign, pattern in _IMPLIED.items():
        if sign in code.lower():
            names.update(name for name in target.extensions if re.search(pattern, name))
    # After its folder, a header has only the size of the program's global variables.
    if any(with_folder(archive.header, "")[FOLDER_AT[archive.format] :]):
        names.add("__opencl_c_program_scope_global_variables")
    return {
        EXTENSIONS: {name: name in target.extensions for name in sorted(names)},
        ONE_BUILD: _why_one_build(code, archive, target),
    }


def _why_one_build(code: str, archive: Archive, target: Target) -> str | None:
    if "-" in target.identity["driver version"]:
        return "that is a pre-release"
    if macros := _COMPILERS_MACRO.findall(code) + words_used(code, _CLANGS_VERSION):
        return f"the program tests {macros[0]}"
    for _, files in archive.kernels.values():
        for path, content in files.items():
            if path.endswith(".so") and (unsure := set(_wanted_symbols(content)) - _SURE_SYMBOLS):
                return f"its code calls {min(unsure)}, which another build may lack"
    return None


def _wanted_symbols(library: bytes) -> Iterator[str]:
    """Yield the symbols that a 64-bit ELF library needs from others."""
    start, size, count = struct.unpack_from("<Q10xHH", library, 0x28)
    sections = [struct.unpack_from("<4xI16xQQI", library, start + n * size) for n in range(count)]
    for kind, offset, length, link in sections:
        if kind == _SHT_DYNSYM:
            _, names, _, _ = sections[link]
            symbols = struct.iter_unpack("<IBxH16x", library[offset : offset + length])
            for name, info, section in symbols:
                if info >> 4 == _STB_GLOBAL and not section:
                    yield library[names + name : library.index(b"\0", names + name)].decode()
