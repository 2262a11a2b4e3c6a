"""Gives the runtime's repair of PyPI's PoCL to scripts that use bare pyopencl and no plugin."""

import importlib
import sys
import types
from pathlib import Path

package = sys.modules["runtime_for_tests"] = types.ModuleType("runtime_for_tests")
package.__path__ = [
    str(Path(__file__).resolve().parent.parent / "setuptools_clkernels" / "runtime")
]
patch_cpu_name = importlib.import_module("runtime_for_tests.drivers.pocl.library").patch_cpu_name
