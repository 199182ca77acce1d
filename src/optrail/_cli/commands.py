"""What each command does. Each imports its API late, so that the others stay quick."""

import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any, TextIO

from optrail._api.targets import Blocked
from optrail._cli.output import (
    BLOCKED,
    FINE,
    print_report,
    print_result,
    say,
    say_error,
)
from optrail._cli.progress import Progress
from optrail._display.blocks import Document


def _api_arguments(options: Namespace) -> dict[str, Any]:
    """The options that the command's Python function takes, under the same names."""
    cli_only = {"command", "version", "json", "markdown", "html", "force", "strict"}
    return {
        name: value for name, value in vars(options).items() if name not in cli_only
    }


def inspect(options: Namespace, out: TextIO) -> int:
    from optrail._api.inspecting import inspect

    options.kernels = options.kernels or "portable"
    with Progress():
        report = inspect(**_api_arguments(options))
    print_report(report, report.to_json, options, out)
    warned = any(found.severity == "warning" for found in report.findings)
    return BLOCKED if report.blocked_at or (options.strict and warned) else FINE


def why(options: Namespace, out: TextIO) -> int:
    queries = [_read_stdin() if query == "-" else query for query in options.operators]
    with Progress():
        from optrail._api.explaining import explain, why_blocks, why_json

        answers = explain(queries, options.kernels or ())
    print_report(Document(why_blocks(answers)), lambda: why_json(answers), options, out)
    return FINE if all(answer.found for answer in answers) else BLOCKED


def _read_stdin() -> str:
    return sys.stdin.buffer.read().decode(errors="replace")


def budget(options: Namespace, out: TextIO) -> int:
    from optrail._api.budgeting import budget

    with Progress():
        needs = budget(**_api_arguments(options))
    print_report(needs, needs.to_json, options, out)
    return BLOCKED if needs.fits is False else FINE


def header(options: Namespace, out: TextIO) -> int:
    from optrail._api.headers import write_header_and_advise

    path = options.output or Path(f"{options.name}_pte.h")
    flags, warnings = write_header_and_advise(
        options.pte, path, options.name, options.force
    )
    say(f"wrote {path}")
    for warning in warnings:
        say(f"warning: {warning}")
    print_result(shlex.join(flags), out)
    return FINE


def fit(options: Namespace, out: TextIO) -> int:
    from optrail._api.fitting import Refused, fit, nothing_written_json

    try:
        with Progress():
            firmware = fit(overwrite=options.force, **_api_arguments(options))
    except Blocked as error:
        say("the model is blocked, so nothing was written")
        as_json = nothing_written_json(str(error), error.report)
        print_report(error.report, lambda: as_json, options, out)
        return BLOCKED
    except Refused as error:
        say_error(error)
        if options.json:
            print_result(nothing_written_json(str(error), error.report), out)
        return BLOCKED
    names = ", ".join(sorted([*firmware.files, f"{options.name}.pte"]))
    say(f"wrote {names} in {options.output}")
    print_report(firmware, firmware.to_json, options, out)
    if firmware.fits is False:
        say(
            "the firmware misses a limit; to try other options in the same folder, "
            "add --force"
        )
        return BLOCKED
    return FINE


COMMANDS = {
    "inspect": inspect,
    "why": why,
    "budget": budget,
    "header": header,
    "fit": fit,
}
