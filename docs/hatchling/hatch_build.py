import subprocess
import sys
import tempfile

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelsHook(BuildHookInterface):
    def initialize(self, version, build_data):
        self.folder = tempfile.TemporaryDirectory()
        command = [sys.executable, "-m", "setuptools_clkernels", "build"]
        if version != "editable":
            command += ["--out", self.folder.name]
            build_data["force_include"][self.folder.name] = "doubler/_clkernels"
        subprocess.run(command, cwd=self.root, check=True)

    def finalize(self, version, build_data, artifact_path):
        self.folder.cleanup()
