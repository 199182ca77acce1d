"""Errors as one line that names the cause."""


class InputError(ValueError):
    """A file, model or argument cannot be used. The message names the cause."""


def summary(error: BaseException) -> str:
    """An exception as one line: its type and the first line of its message."""
    lines = str(error).strip().splitlines()
    return type(error).__name__ + (f": {lines[0][:300]}" if lines else "")
