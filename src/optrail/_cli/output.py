"""Results on stdout, everything else on stderr, and the exit codes."""

import contextlib
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import TextIO

from optrail._base import user_files
from optrail._display.blocks import View
from optrail._display.values import printable

FINE, BLOCKED, UNUSABLE, INTERRUPTED = 0, 1, 2, 130


def say(message: str) -> None:
    """Print a message on stderr, as one line."""
    with contextlib.suppress(OSError):
        print("optrail: " + printable(message).replace("\n", "\\n"), file=sys.stderr)


def say_error(error: Exception) -> None:
    """Print an error on stderr, and then any notes that were added to it."""
    say(f"error: {error}")
    with contextlib.suppress(OSError):
        for note in getattr(error, "__notes__", ()):
            print(printable(note), file=sys.stderr)


def print_result(text: object, out: TextIO) -> None:
    # A reader that stops early, such as `head`, must not change the exit code.
    with contextlib.suppress(BrokenPipeError):
        print(text, file=out, flush=True)


def print_report(
    view: View, to_json: Callable[[], str], options: Namespace, out: TextIO
) -> None:
    """Print a report in the format that was asked for, and write its --html page."""
    if options.json:
        print_result(to_json(), out)
    else:
        print_result(view.to_markdown() if options.markdown else view, out)
    if options.html:
        user_files.write_text(options.html, view.to_html(), overwrite=options.force)
        say(f"wrote {options.html}")
