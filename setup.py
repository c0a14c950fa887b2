# SPDX-License-Identifier: MIT
"""For "pip install .": builds libberth for the Python package, and the berth command."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE = Path(__file__).resolve().parent
SONAME = "libberth.so.0"
COMMAND = "build/python/berth"


def make(folder: Path, *targets: str) -> None:
    """Builds in `folder`, through links to the sources: make cannot take a path with a space."""
    for entry in SOURCE.iterdir():
        if entry.name != "build":
            (folder / entry.name).symlink_to(entry)
    jobs = len(os.sched_getaffinity(0))
    if subprocess.call(["make", "-C", str(folder), f"-j{jobs}", "O=build", "SANITIZE=", *targets]):
        raise SystemExit('cannot build libberth; install what the file "packages" lists')


class BuildLibrary(build_ext):  # type: ignore[misc]
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")[:-1], SONAME)

    def build_extension(self, extension: Extension) -> None:
        destinations = {SONAME: self.get_ext_fullpath(extension.name), "berth": COMMAND}
        with tempfile.TemporaryDirectory() as folder:
            make(Path(folder), *(f"build/{name}" for name in destinations))
            for name, destination in destinations.items():
                self.mkpath(os.path.dirname(destination))
                self.copy_file(f"{folder}/build/{name}", destination)


def version() -> str:
    header = (SOURCE / "uapi/berth.h").read_text()
    return ".".join(re.findall(r"^#define BERTH_VERSION_[A-Z]+ (\d+)$", header, re.MULTILINE))


setup(
    version=version(),
    ext_modules=[Extension("berth.libberth", sources=[])],
    # The program itself: a launcher in Python would pass its signal settings on to "berth run".
    data_files=[("bin", [COMMAND])],
    cmdclass={"build_ext": BuildLibrary},
    options={"build": {"build_base": "build/python"}},
)
