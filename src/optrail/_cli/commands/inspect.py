"""`optrail inspect`."""

from argparse import Namespace
from typing import Any, TextIO

from optrail._cli.arguments import (
    TARGETS,
    add_command,
    add_formats,
    add_kernels,
    add_target,
    at_least_zero,
)
from optrail._cli.output import BLOCKED, FINE, emit
from optrail._cli.progress import Progress


def add_to(commands: Any) -> None:
    parser = add_command(
        commands, "inspect", "list a model's operators and what blocks it", TARGETS
    )
    add_target(parser)
    add_kernels(parser, "a library that your build links (default: portable)")
    parser.add_argument(
        "--atol",
        type=at_least_zero(float),
        help="the absolute difference from eager to allow (default: by dtype)",
    )
    parser.add_argument("--strict", action="store_true", help="exit 1 on a warning too")
    add_formats(parser)


def run(options: Namespace, out: TextIO) -> int:
    from optrail._api.inspecting import inspect

    with Progress():
        report = inspect(
            options.target,
            kernels=options.kernels or "portable",
            atol=options.atol,
            max_steps=options.max_steps,
            verbose=options.verbose,
        )
    emit(report, report.to_json, options, out)
    warned = any(found.severity == "warning" for found in report.findings)
    return BLOCKED if report.blocked_at or (options.strict and warned) else FINE
