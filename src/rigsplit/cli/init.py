import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from rigsplit.cli.shared import emit
from rigsplit.core.errors import InputError, Problem

_STARTER = Path(__file__).parents[1] / "config/starter"


def command(folder: Annotated[Path, Argument(metavar="DIR", help="Made if missing.")] = Path()) -> None:
    """Write a commented config, one task of each layout, and a conversation with its tools."""
    for path in _write_project(folder):
        emit(f"wrote {path}")
    emit("\nNext, name your model in config.yaml and export its key. Then:")
    if folder != Path():
        emit(f"  cd {shlex.quote(str(folder))}")
    emit("  rigsplit validate --config config.yaml")
    emit("  rigsplit run --config config.yaml")
    emit("  rigsplit report --output report.html")


def _write_project(folder: Path) -> list[Path]:
    """Write every file or, where one is in the way, none."""
    files = {
        folder / source.relative_to(_STARTER): source
        for source in sorted(_STARTER.rglob("*"))
        if source.is_file() and "__pycache__" not in source.parts
    }
    parents = {parent for target in files for parent in target.parents if not parent.is_dir()}
    if taken := sorted(path for path in {*files, *parents} if os.path.lexists(path)):
        raise InputError(
            *(Problem("already exists", str(path)) for path in taken),
            Problem("nothing was written", fix="choose another folder"),
        )
    for target, source in files.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as file:
            file.write(source.read_bytes())
    return list(files)
