"""`optrail header`."""

import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any, TextIO

from optrail._cli.arguments import add_command, add_force
from optrail._cli.output import FINE, result, say


def add_to(commands: Any) -> None:
    parser = add_command(
        commands, "header", "write a C header and print the build flags"
    )
    parser.add_argument("pte", type=Path, metavar="PTE", help="the .pte file")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="the header (default: NAME_pte.h)",
    )
    parser.add_argument(
        "--name", default="model", help="the prefix of its identifiers (default: model)"
    )
    add_force(parser)


def run(options: Namespace, out: TextIO) -> int:
    from optrail._api.headers import hand_over

    path = options.output or Path(f"{options.name}_pte.h")
    flags, warnings = hand_over(options.pte, path, options.name, options.force)
    say(f"wrote {path}")
    for warning in warnings:
        say(f"warning: {warning}")
    result(shlex.join(flags), out)
    return FINE
