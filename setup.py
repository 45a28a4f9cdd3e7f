"""Builds the engine with SCons, and puts the checkout's data into the package."""

import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

# The headers are for policies in C++.
DATA = ["configs/**/*", "guest/**/*", "workloads/**/*", "attack-poc/**/*", "labs/**/*", "docs/*"]
DATA += ["src/base/*.hh", "src/arch/x86/*.hh", "src/arch/x86/vm/*.hh", "src/cpu/pred/*.hh"]


class BuildEngine(build_ext):
    """An editable install leaves this to scripts/setup."""

    def run(self) -> None:
        if self.editable_mode:
            return
        subprocess.run([sys.executable, "-m", "SCons", "--silent"], check=True)
        target = Path(self.get_ext_fullpath("wrongpath._engine"))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("src/python/wrongpath/_engine.so", target)

    def get_output_mapping(self) -> dict[str, str]:
        return {}


class BuildWithData(build_py):
    def run(self) -> None:
        package = Path(self.build_lib, "wrongpath")
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        for path in (path for pattern in DATA for path in Path().glob(pattern)):
            if path.is_file() and "__pycache__" not in path.parts and not self.editable_mode:
                (package / "data" / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, package / "data" / path)


setup(
    ext_modules=[Extension("wrongpath._engine", [])],
    cmdclass={"build_ext": BuildEngine, "build_py": BuildWithData},
)
