"""Writing a firmware's folder: all of its files, or none."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from optrail._base import progress, user_files
from optrail._base.errors import InputError
from optrail._fit.interface_changes import interface_changes
from optrail._fit.project_files import second_names

#: Every release has put this in the first line of each text file.
_MARK = b"Written by optrail"


class _Owner(Enum):
    THIS_MODEL = auto()
    ANOTHER_MODEL = auto()
    #: The file is the user's, or does not exist.
    NOT_OPTRAIL = auto()


class _Change(NamedTuple):
    """One file to write or to remove, and its two versions in the staging folder."""

    path: Path
    #: None removes the file.
    data: bytes | None
    new: Path
    old: Path


def require_free(
    folder: Path, names: Iterable[str], source: Path | None, overwrite: bool
) -> None:
    """Raise unless each of these files may be written in ``folder``."""
    for name in names:
        path = folder / name
        nearest = next(parent for parent in path.parents if os.path.lexists(parent))
        if not os.path.isdir(nearest):
            raise InputError(f"{folder} cannot be written: {nearest} is not a folder")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"{folder} cannot be written: {nearest} is read-only")
        if os.path.lexists(path):
            user_files.require_apart(path, source)
            user_files.require_writable(path, overwrite=overwrite)


def write_folder(
    folder: Path,
    name: str,
    contents: Mapping[str, bytes],
    possible: Iterable[str],
    source: Path | None,
    overwrite: bool,
) -> None:
    """Write the files of the model ``name``, and remove those that it no longer has.

    ``possible`` names every file that an earlier run may have written for it.
    """
    contents = _renamed_where_taken(folder, name, contents)
    # `optrail fit model.pte -o .` finds its .pte in place.
    wanted = {
        file: data
        for file, data in contents.items()
        if not _is_source_itself(folder / file, data, source)
    }
    for file in wanted:
        if _owner(folder / file, name) is _Owner.ANOTHER_MODEL:
            raise InputError(
                f"{folder / file} belongs to another model in that folder; give this "
                "one another --name, or a folder of its own"
            )
    stale = [
        file
        for file in possible
        if file not in contents and _owner(folder / file, name) is _Owner.THIS_MODEL
    ]
    require_free(folder, [*wanted, *stale], source, overwrite)
    header = f"{name}.h"
    changes = _changes_by_replacing(folder / header, wanted.get(header, b""))
    try:
        _change_all_or_none(folder, {**wanted, **dict.fromkeys(stale)})
    except OSError as error:
        raise InputError(
            f"{folder} cannot be written: {error.strerror}; nothing in it was changed"
        ) from None
    if changes:
        progress.notice(
            f"warning: the new {folder / header} has a different C interface from the "
            f"one that it replaced: {'; '.join(changes)}. Update the code that calls "
            f"{name}_run."
        )


def _changes_by_replacing(header: Path, new: bytes) -> list[str]:
    """How the C interface changes if ``new`` replaces a header, if there is one."""
    try:
        old = header.read_bytes() if header.is_file() else b""
    except OSError:
        return []
    return interface_changes(old.decode(errors="replace"), new.decode())


def _renamed_where_taken(
    folder: Path, name: str, contents: Mapping[str, bytes]
) -> dict[str, bytes]:
    """Rename our README and CMake file if the user or another model has one there."""
    renamed = {
        usual: second
        for usual, second in second_names(name).items()
        if os.path.lexists(folder / usual)
        and _owner(folder / usual, name) is not _Owner.THIS_MODEL
    }
    return {renamed.get(file, file): data for file, data in contents.items()}


def _is_source_itself(path: Path, data: bytes, source: Path | None) -> bool:
    if source is None:
        return False
    try:
        return path.samefile(source) and path.read_bytes() == data
    except OSError:
        return False


def _owner(path: Path, name: str) -> _Owner:
    """Whose file this is, judged by its text.

    Its name cannot tell: `kws_weights.h` may belong to `kws` or to `kws_weights`.
    """
    opening = b""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                opening = file.read(8192)
    first_line = opening.partition(b"\n")[0]
    if _MARK not in first_line:
        return _Owner.NOT_OPTRAIL
    mention = rf"\b{name}\.(c|cpp|h|pte)\b|\bOPTRAIL_{name.upper()}_INTERFACE_H"
    if re.search(mention.encode(), opening):
        return _Owner.THIS_MODEL
    return _Owner.ANOTHER_MODEL


def _change_all_or_none(folder: Path, contents: Mapping[str, bytes | None]) -> None:
    """Write each file, or remove it if its contents are None.

    All that takes room on the disk happens first, in a hidden staging folder. What
    follows is only renaming and removing, which can be undone on a full disk too.
    """
    staging = folder / f".optrail-{secrets.token_hex(4)}"
    changes = [
        _Change(folder / file, data, staging / f"new/{file}", staging / f"old/{file}")
        for file, data in contents.items()
    ]
    created: list[Path] = []
    begun: list[_Change] = []
    try:
        for change in changes:
            for parent in reversed(change.path.parents):
                if not parent.is_dir():
                    created.append(parent)
                    parent.mkdir()
            _stage(change)
        for change in changes:
            begun.append(change)
            _apply(change)
    except BaseException:
        _undo(begun, staging)
        shutil.rmtree(staging, ignore_errors=True)
        for parent in reversed(created):
            with contextlib.suppress(OSError):
                parent.rmdir()
        raise
    shutil.rmtree(staging, ignore_errors=True)


def _stage(change: _Change) -> None:
    if change.data is not None:
        change.new.parent.mkdir(parents=True, exist_ok=True)
        change.new.write_bytes(change.data)
    if os.path.lexists(change.path):
        change.old.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(change.path, change.old, follow_symlinks=False)


def _apply(change: _Change) -> None:
    if change.data is None:
        change.path.unlink()
    else:
        change.new.replace(change.path)


def _was_applied(change: _Change) -> bool:
    if change.data is None:
        return not os.path.lexists(change.path)
    return not change.new.exists()


def _undo(changes: list[_Change], staging: Path) -> None:
    """Put the old files back. If that fails too, they stay in the staging folder."""
    try:
        for change in filter(_was_applied, changes):
            if os.path.lexists(change.old):
                change.old.replace(change.path)
            else:
                change.path.unlink()
    except OSError as error:
        raise InputError(
            f"{staging.parent} could be neither written nor restored: "
            f"{error.strerror}; the old files are in {staging / 'old'}"
        ) from None
