"""Errors as one line that names the cause."""


class InputError(ValueError):
    """A file, model or argument cannot be used. The message names the cause."""


def summary(error: BaseException) -> str:
    """An exception as one line: its type and the first line of its message."""
    lines = str(error).strip().splitlines()
    return type(error).__name__ + (f": {shortened(lines[0], 300)}" if lines else "")


def shortened(text: str, most: int) -> str:
    """Cut a text that is longer than ``most`` after a whole word, and mark the cut."""
    if len(text) <= most:
        return text
    whole_words = text[: most + 1].rpartition(" ")[0]
    return f"{whole_words or text[:most]} ..."
