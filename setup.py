# SPDX-License-Identifier: MIT
"""For "pip install .": builds a wheel with the Python package, the library and the commands.

The commands are the programs themselves, since a launcher in Python would pass its signal settings
on to "berth run". They cannot know the way to a package folder whose name has Python's version in
it, so they are installed under the environment's prefix, laid out as by "make install". The package
has a copy of the library for itself.
"""

import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Distribution, Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE = Path(__file__).resolve().parent
SONAME = "libberth.so.0"
STAGE = Path("build/python/prefix")

# What the wheel takes of all that "make install" puts under a prefix.
PROGRAMS_AND_LIBRARIES = ("bin/*", f"lib/{SONAME}", "lib/berth/**/*.so*")
OTHER_FILES = ("include/**/*.h", "share/man/man[157]/*")

# A wheel may carry only libraries whose licences it carries too, and dpkg knows where those are.
# Built on another system, it links that system's libraries and is tagged as a local wheel.
PORTABLE = shutil.which("dpkg-query") is not None


def run(*command: object) -> None:
    if subprocess.call([str(word) for word in command]):
        raise SystemExit('cannot build Berth; install what the file "packages" lists')


def make_install(folder: Path) -> Path:
    """Builds in `folder`, through links to the sources: make cannot take a path with a space."""
    for entry in SOURCE.iterdir():
        if entry.name != "build":
            (folder / entry.name).symlink_to(entry)
    layout = ["DESTDIR=build/root", "PREFIX=/usr", "BINDIR=/usr/bin", "LIBDIR=/usr/lib"]
    without_debug_info = f"LDFLAGS={os.environ.get('LDFLAGS', '')} -Wl,--strip-debug"
    jobs = f"-j{len(os.sched_getaffinity(0))}"
    run("make", "-C", folder, jobs, "O=build", "SANITIZE=", without_debug_info, *layout, "install")
    return folder / "build/root/usr"


def stage(prefix: Path, patterns: tuple[str, ...]) -> list[Path]:
    """Copies the files under `prefix` that match to the same places under STAGE."""
    copies = []
    for file in (file for pattern in patterns for file in prefix.glob(pattern)):
        copies.append(STAGE / file.relative_to(prefix))
        copies[-1].parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copies[-1])
    return copies


def carry_libraries(folder: Path, *files: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if PORTABLE:
        run(SOURCE / "scripts/carry-libraries", folder, *files)


class BuildLibrary(build_ext):  # type: ignore[misc]
    """Stands in for the compilation of an extension module."""

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")[:-1], SONAME)

    def build_extension(self, extension: Extension) -> None:
        shutil.rmtree(STAGE, ignore_errors=True)
        with tempfile.TemporaryDirectory() as folder:
            prefix = make_install(Path(folder))
            binaries = stage(prefix, PROGRAMS_AND_LIBRARIES)
            stage(prefix, OTHER_FILES)

        library = Path(self.get_ext_fullpath(extension.name))
        library.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(STAGE / "lib" / SONAME, library)
        # An editable install takes the library alone from here, so that one links the system's.
        if not self.editable_mode:
            carry_libraries(library.with_name("carried"), library)
        carry_libraries(STAGE / "lib/berth/carried", *binaries)
        self.distribution.data_files = [
            (str(file.parent.relative_to(STAGE)), [str(file)])
            for file in sorted(STAGE.rglob("*"))
            if file.is_file()
        ]


# This command has moved from the wheel package to setuptools, so it is looked up by its name.
class BuildWheel(Distribution().get_command_class("bdist_wheel")):  # type: ignore[misc]
    def get_tag(self) -> tuple[str, str, str]:
        """The package reaches the library through ctypes, so it suits every Python."""
        glibc = platform.libc_ver()[1].replace(".", "_")
        system = f"manylinux_{glibc}" if PORTABLE else "linux"
        return "py3", "none", f"{system}_{platform.machine()}"


def version() -> str:
    header = (SOURCE / "uapi/berth.h").read_text()
    return ".".join(re.findall(r"^#define BERTH_VERSION_[A-Z]+ (\d+)$", header, re.MULTILINE))


setup(
    version=version(),
    ext_modules=[Extension("berth.libberth", sources=[])],
    cmdclass={"build_ext": BuildLibrary, "bdist_wheel": BuildWheel},
    options={"build": {"build_base": "build/python"}},
)
