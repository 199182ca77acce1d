"""`optrail budget`."""

from argparse import Namespace
from typing import Any, TextIO

from optrail._cli.arguments import (
    TARGETS,
    add_command,
    add_formats,
    add_target,
)
from optrail._cli.output import BLOCKED, FINE, emit
from optrail._cli.progress import Progress


def add_to(commands: Any) -> None:
    parser = add_command(
        commands, "budget", "work out flash and RAM on a Cortex-M4", TARGETS
    )
    add_target(parser)
    parser.add_argument("--ram", metavar="SIZE", help="the part's RAM, such as 64K")
    parser.add_argument("--flash", metavar="SIZE", help="its flash, such as 256K or 1M")
    parser.add_argument("--method", metavar="NAME", help="count one method, not all")
    add_formats(parser)


def run(options: Namespace, out: TextIO) -> int:
    from optrail._api.budgeting import budget

    with Progress():
        needs = budget(
            options.target,
            ram=options.ram,
            flash=options.flash,
            method=options.method,
            max_steps=options.max_steps,
            verbose=options.verbose,
        )
    emit(needs, needs.to_json, options, out)
    return BLOCKED if needs.fits is False else FINE
