"""Builds the repository, and installs it so that Python imports it from the workspace.

The arguments are the folders that hold its packages. This does what `pip install -e .` does, without the three
further Pythons that pip would start in every run.
"""

import importlib
import os
import sys
import tempfile
import tomllib
import traceback
import zipfile
from importlib.metadata import Distribution
from pathlib import Path

BUILD_FAILED = "The build failed:"  # What follows this mark in the output is the cause.
VENV = Path.home() / ".venv"
SITE = VENV / f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"


def build_wheel(folder: str) -> Path:
    pyproject = Path("pyproject.toml")
    settings = tomllib.loads(pyproject.read_text("utf-8-sig")) if pyproject.is_file() else {}
    system = settings.get("build-system", {})
    sys.path[:0] = map(os.path.abspath, system.get("backend-path", []))
    module, _, attribute = system.get("build-backend", "setuptools.build_meta:__legacy__").partition(":")
    backend = importlib.import_module(module)
    backend = getattr(backend, attribute) if attribute else backend
    os.environ.setdefault(
        "LDFLAGS", "-s"
    )  # Debug data names temporary folders, so no two builds would be equal.
    return Path(folder, backend.build_editable(folder))


def install(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as packed:
        packed.extractall(SITE)
        metadata = next(name for name in packed.namelist() if name.endswith(".dist-info/METADATA"))
    for entry in Distribution.at((SITE / metadata).parent).entry_points.select(group="console_scripts"):
        program = VENV / "bin" / entry.name
        code = f"import sys, {entry.module}\nsys.exit({entry.module}.{entry.attr}())\n"
        program.write_text(f"#!/usr/bin/env python3\n{code}")
        program.chmod(0o755)


if __name__ == "__main__":
    # Checks follow the paths in a .pth file, but do not run the import hooks that some backends put there.
    (SITE / "workspace.pth").write_text("".join(f"{os.path.abspath(path)}\n" for path in sys.argv[1:]))
    if os.path.isfile("pyproject.toml") or os.path.isfile("setup.py"):
        try:
            with tempfile.TemporaryDirectory() as scratch:
                install(build_wheel(scratch))
        except (Exception, SystemExit) as error:  # Many projects work unbuilt, and their tests will tell.
            print(BUILD_FAILED, traceback.format_exception_only(error)[-1])
