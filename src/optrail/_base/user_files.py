"""Checks on the files that users name, and writing one without loss."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from optrail._base.errors import InputError


def require_file(path: Path) -> int:
    """Raise `InputError` unless a file is regular, readable and not empty.

    Returns its size.
    """
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder, not a file")
        size = path.stat().st_size
        if not path.is_file():
            raise InputError(f"{path} is not a regular file")
        path.open("rb").close()
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    if size == 0:
        raise InputError(f"{path} is empty")
    return size


def require_writable(path: Path, *, overwrite: bool) -> None:
    """Raise `InputError` if a file cannot go there, or would replace one unasked."""
    if not os.path.isdir(path.parent):
        raise InputError(f"{path} cannot be written: no folder {path.parent}")
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path} cannot be written: it is not a regular file")
    if not overwrite and os.path.lexists(path):
        raise InputError(f"{path} exists; pass --force (overwrite=True) to replace it")


def require_apart(output: Path, *inputs: object) -> None:
    """Raise `InputError` if ``output`` is one of the inputs, even under --force."""
    for source in inputs:
        if isinstance(source, str | os.PathLike):
            with contextlib.suppress(OSError):
                if output.samefile(os.path.expanduser(source)):
                    raise InputError(
                        f"{output} is the input itself; name another file to write"
                    )


def write_text(path: Path, text: str | Iterable[str], *, overwrite: bool) -> None:
    """Write a whole file or nothing, and replace one only when asked to."""
    require_writable(path, overwrite=overwrite)
    partial = path.parent / f".{path.name}.{os.getpid()}.partial"
    try:
        try:
            with partial.open("w", encoding="utf-8") as file:
                file.writelines([text] if isinstance(text, str) else text)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from None
