"""Temporary folders for building and running C, and what to say when one is full."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from optrail._base.errors import InputError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that is removed afterwards. A lack of room becomes an `InputError`."""
    try:
        parent = tempfile.gettempdir()
    except FileNotFoundError as error:
        # Python writes a few bytes to each candidate, which fails on a full disk.
        raise InputError(
            f"no temporary folder can be written ({error.strerror}); free some space, "
            "or set TMPDIR to another folder"
        ) from None
    try:
        with tempfile.TemporaryDirectory(prefix="optrail-", dir=parent) as folder:
            yield Path(folder)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise InputError(
            f"the temporary folder {parent} cannot be written: {error.strerror}; free "
            "some space, or set TMPDIR to another folder"
        ) from None


def raise_if_out_of_room(log: str) -> None:
    """Raise the `OSError` that a failed program's ``log`` reports, if it lacked room.

    The program's input is then not to blame.
    """
    for number in _NO_ROOM:
        reason = os.strerror(number)
        # zig spells it in its own way.
        if reason in log or (number == errno.ENOSPC and "NoSpaceLeft" in log):
            raise OSError(number, reason)
