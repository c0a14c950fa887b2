# SPDX-License-Identifier: MIT
"""For "pip install .": builds libberth for the Python package, and the berth command."""

import os
import re
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE = Path(__file__).resolve().parent
SONAME = "libberth.so.0"
# Relative, because make cannot take a folder with a space in its name.
OUTPUT = "build/python/native"


class BuildLibrary(build_ext):  # type: ignore[misc]
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")[:-1], SONAME)

    def build_extension(self, extension: Extension) -> None:
        target = f"{OUTPUT}/{SONAME}"
        jobs = len(os.sched_getaffinity(0))
        make = ["make", "-C", str(SOURCE), f"-j{jobs}", f"O={OUTPUT}", "SANITIZE="]
        if subprocess.call([*make, target, f"{OUTPUT}/berth"]):
            raise SystemExit('cannot build libberth; install what the file "packages" lists')
        destination = self.get_ext_fullpath(extension.name)
        self.mkpath(os.path.dirname(destination))
        self.copy_file(str(SOURCE / target), destination)


def version() -> str:
    header = (SOURCE / "uapi/berth.h").read_text()
    return ".".join(re.findall(r"^#define BERTH_VERSION_[A-Z]+ (\d+)$", header, re.MULTILINE))


setup(
    version=version(),
    ext_modules=[Extension("berth.libberth", sources=[])],
    # The program itself: a launcher in Python would pass its signal settings on to "berth run".
    data_files=[("bin", [f"{OUTPUT}/berth"])],
    cmdclass={"build_ext": BuildLibrary},
    options={"build": {"build_base": "build/python"}},
)
