"""The process around a command: its descriptors, its errors and its exit code."""

import argparse
import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Sequence
from typing import IO, TextIO

from optrail._api.targets import Blocked, Refused, path_of
from optrail._base import descriptors, noise, user_files, versions
from optrail._base.errors import InputError, summary
from optrail._cli import output
from optrail._cli.arguments import make_parser
from optrail._cli.commands import COMMANDS


def main() -> int:
    """Set up this process's streams, run the command, and return its exit code."""
    _stand_in_for_closed_streams()
    noise.native_silencer.set(lambda: descriptors.redirected(_null_file()))
    # Keep the real stdout for results. Whatever else writes there, from native code or
    # at exit, lands on stderr.
    encoding = sys.stdout.encoding
    out = os.fdopen(os.dup(1), "w", encoding=encoding, errors="backslashreplace")
    try:
        asks_for_help = "-h" in sys.argv[1:] or "--help" in sys.argv[1:]
        if not asks_for_help:  # argparse prints its help on the usual stdout.
            os.dup2(2, 1)
        return run(sys.argv[1:], out)
    except KeyboardInterrupt:
        return output.INTERRUPTED
    except Exception as error:
        if "--verbose" in sys.argv:
            raise
        output.say(f"error: unexpected {summary(error)} (--verbose shows where)")
        return output.UNUSABLE
    finally:
        with contextlib.suppress(OSError):
            out.close()


def _stand_in_for_closed_streams() -> None:
    """Open the null device for each standard stream that the shell closed.

    Otherwise the next file to be opened would take that stream's descriptor.
    """
    streams = ((0, "stdin", "r"), (1, "stdout", "w"), (2, "stderr", "w"))
    for descriptor, name, mode in streams:
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, os.fdopen(descriptor, mode))


@functools.cache
def _null_file() -> IO[str]:
    # Never closed: a log handler made while it stands in for stderr keeps it.
    return open(os.devnull, "w", errors="replace")


def run(argv: Sequence[str], out: TextIO) -> int:
    """Parse the arguments and run their command, with its results going to ``out``."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_, **__: output.say(f"warning: {text}")
            parser = make_parser()
            options = parser.parse_args(argv)
            if options.version:
                return _print_versions(out)
            if options.command is None:
                parser.error("name a command: " + ", ".join(COMMANDS))
            if getattr(options, "html", None):
                _check_html_path(options)
            return COMMANDS[options.command](options, out)
    except InputError as error:
        output.say_error(error)
        is_blocked = isinstance(error, Blocked | Refused)
        return output.BLOCKED if is_blocked else output.UNUSABLE


def _check_html_path(options: argparse.Namespace) -> None:
    """Refuse an --html file that cannot be written, before any work is done."""
    inputs = list(getattr(options, "kernels", None) or ())
    if target := getattr(options, "target", None):
        path, _ = path_of(target)
        inputs.append(path)
    user_files.require_apart(options.html, *inputs)
    user_files.require_writable(options.html, overwrite=options.force)


def _print_versions(out: TextIO) -> int:
    from importlib.metadata import version

    libraries = ", ".join(
        f"{name} {versions.installed(name)}" for name in versions.TRIED
    )
    output.print_result(f"optrail {version('optrail')} ({libraries})", out)
    return output.FINE
