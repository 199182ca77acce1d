"""The commands: results on stdout, everything else on stderr, and exit codes."""

import os
import shlex
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TextIO

from optrail import _files, _firmware, _versions
from optrail._arguments import make_parser
from optrail._budget import budget_of, parse_size
from optrail._errors import InputError, summary
from optrail._inspect import targets
from optrail._progress import Progress
from optrail._pte import read_pte
from optrail._render.cells import printable
from optrail._view import Document, View

FINE, BLOCKED, UNUSABLE, INTERRUPTED = 0, 1, 2, 130


def main() -> int:
    # Keep the real stdout for results. Whatever else writes there, from native code or
    # at exit, lands on stderr.
    encoding = sys.stdout.encoding
    try:
        with open(os.dup(1), "w", encoding=encoding, errors="backslashreplace") as out:
            if not {"-h", "--help"} & set(sys.argv[1:]):
                os.dup2(2, 1)
            return run(sys.argv[1:], out)
    except BrokenPipeError:
        return FINE
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if "--verbose" in sys.argv:
            raise
        _say(f"error: unexpected {summary(error)} (--verbose shows where)")
        return UNUSABLE


def run(argv: Sequence[str], out: TextIO) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            parser = make_parser()
            options = parser.parse_args(argv)
            if options.version:
                return _version(out)
            if options.command is None:
                parser.error("name a command: " + ", ".join(_COMMANDS))
            if getattr(options, "html", None):
                _files.require_writable(options.html, overwrite=options.force)
            return _COMMANDS[options.command](options, out)
    except InputError as error:
        _say(f"error: {error}")
        return BLOCKED if isinstance(error, targets.Blocked) else UNUSABLE


def _say(message: str) -> None:
    print("optrail: " + printable(message).replace("\n", "\\n"), file=sys.stderr)


def _version(out: TextIO) -> int:
    from importlib.metadata import version

    libraries = ", ".join(
        f"{name} {_versions.installed(name)}" for name in _versions.TRIED
    )
    print(f"optrail {version('optrail')} ({libraries})", file=out)
    return FINE


def _emit(
    view: View, to_json: Callable[[], str], options: Namespace, out: TextIO
) -> None:
    if options.json:
        print(to_json(), file=out)
    else:
        print(view.to_markdown() if options.markdown else view, file=out)
    if options.html:
        _files.write_text(options.html, view.to_html(), overwrite=options.force)
        _say(f"wrote {options.html}")


def _request(options: Namespace, progress: Progress) -> targets.Request:
    return targets.Request(
        options.target,
        max_steps=options.max_steps,
        verbose=options.verbose,
        progress=progress,
    )


def _inspect(options: Namespace, out: TextIO) -> int:
    with Progress() as progress:
        request = _request(options, progress)
        report = targets.report(request, options.kernels or "portable", options.atol)
    _emit(report, report.to_json, options, out)
    warned = any(found.severity == "warning" for found in report.findings)
    return BLOCKED if report.blocked_at or (options.strict and warned) else FINE


def _why(options: Namespace, out: TextIO) -> int:
    from optrail._render.json import why_json
    from optrail._render.why import why_blocks
    from optrail._why import why

    answers = [why(query, kernels=options.kernels or ()) for query in options.operators]
    _emit(Document(why_blocks(answers)), lambda: why_json(answers), options, out)
    return FINE if all(answer.found for answer in answers) else BLOCKED


def _budget(options: Namespace, out: TextIO) -> int:
    limits = parse_size(options.ram), parse_size(options.flash)
    with Progress() as progress:
        source = targets.pte_source(_request(options, progress))
    budget = budget_of(read_pte(source), *limits, options.method)
    _emit(budget, budget.to_json, options, out)
    return BLOCKED if budget.fits is False else FINE


def _header(options: Namespace, out: TextIO) -> int:
    targets.warn_if_untried()
    pte = read_pte(options.pte)
    flags = _firmware.build_flags(pte)
    path = options.output or Path(f"{options.name}_pte.h")
    _firmware.write_header(options.pte, path, options.name, options.force)
    _say(f"wrote {path}")
    for caveat in budget_of(pte).caveats:
        _say(f"warning: {caveat.figure}, {caveat.status}: {caveat.reason}")
    if others := _firmware.unselectable(pte):
        _say(f"warning: also link a library that has {', '.join(others)}")
    print(shlex.join(flags), file=out)
    return FINE


_COMMANDS = {"inspect": _inspect, "why": _why, "budget": _budget, "header": _header}
