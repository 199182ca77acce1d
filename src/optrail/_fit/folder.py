"""Writing a firmware's folder: all of its files, or none."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from optrail._base import files
from optrail._base.errors import InputError

_MARK = b"Written by optrail"


def require_free(
    folder: Path, names: Iterable[str], source: Path | None, overwrite: bool
) -> None:
    for name in names:
        path = folder / name
        nearest = next(p for p in path.parents if os.path.lexists(p))
        if not os.path.isdir(nearest):
            raise InputError(f"{folder} cannot be written: {nearest} is not a folder")
        if os.path.lexists(path):
            files.require_apart(path, source)
            files.require_writable(path, overwrite=overwrite)


def write_folder(
    folder: Path,
    contents: Mapping[str, bytes],
    possible: Iterable[str],
    source: Path | None,
    overwrite: bool,
) -> None:
    """``possible`` names what another run may have written, which is now stale."""
    # `optrail fit model.pte -o .` finds its .pte in place.
    wanted = {
        name: data
        for name, data in contents.items()
        if not _is_source_itself(folder / name, data, source)
    }
    stale = [n for n in possible if n not in contents and _is_ours(folder / n)]
    require_free(folder, [*wanted, *stale], source, overwrite)
    try:
        _swap(folder, wanted, stale)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}") from None


def _is_source_itself(path: Path, data: bytes, source: Path | None) -> bool:
    with contextlib.suppress(OSError):
        return bool(source and path.samefile(source) and path.read_bytes() == data)
    return False


def _is_ours(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return _MARK in file.readline(200)
    return False


def _swap(folder: Path, contents: Mapping[str, bytes], stale: list[str]) -> None:
    """Everything is written aside first. Each later step can be taken back."""
    with contextlib.ExitStack() as cleanup, contextlib.ExitStack() as undo:
        created: list[Path] = []
        cleanup.callback(_remove_if_empty, created)
        for name in contents:
            for parent in reversed((folder / name).parents):
                if not parent.is_dir():
                    parent.mkdir()
                    created.append(parent)
        scratch = tempfile.TemporaryDirectory(prefix=".optrail-", dir=folder)
        aside = Path(cleanup.enter_context(scratch))
        for number, data in enumerate(contents.values()):
            (aside / f"new{number}").write_bytes(data)
        for number, name in enumerate([*contents, *stale]):
            path, old = folder / name, aside / f"old{number}"
            if os.path.lexists(path):
                path.replace(old)
                undo.callback(old.replace, path)
            if name in contents:
                (aside / f"new{number}").replace(path)
                undo.callback(path.unlink)
        undo.pop_all()


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in reversed(folders):
        with contextlib.suppress(OSError):
            folder.rmdir()
