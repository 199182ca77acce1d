"""The arguments and help that the commands share."""

import argparse
import math
from pathlib import Path
from typing import Any, NoReturn

from optrail._api.targets import MAX_STEPS
from optrail._base.errors import InputError

TARGETS = """\
TARGET is one of:
  model.py[:name]  a script whose function (default: build) returns
                   (model, args) or (model, args, kwargs)
  model.pt2        a program saved by torch.export.save
  model.pte        an ExecuTorch program; also as a .bpte, or as an
                   array in a .c or .h file
With none, it is the guide's LSTM.

A .py or .pt2 target runs code, so use only files that you trust.
Reading a .pte runs none."""

EXIT_CODES = """\
exit codes:
  0  fine
  1  the model is blocked or does not fit, or there is no such operator
  2  the input is unusable"""


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation would stop working as soon as a similar flag is added.
        super().__init__(**options, allow_abbrev=False, formatter_class=_layout)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def at_least_zero(kind: Any) -> Any:
    def convert(text: str) -> Any:
        value = kind(text)
        if not 0 <= value < math.inf:
            raise ValueError(text)
        return value

    convert.__name__ = "non-negative number"
    return convert


def output_path(text: str) -> Path:
    """Absolute, because the user's script may change the working folder."""
    return Path(text).expanduser().absolute()


def _layout(prog: str) -> argparse.HelpFormatter:
    return argparse.RawDescriptionHelpFormatter(prog, width=79)


def add_command(
    commands: Any, name: str, summary: str, epilog: str = ""
) -> argparse.ArgumentParser:
    description = summary[0].upper() + summary[1:] + "."
    return commands.add_parser(
        name, help=summary, description=description, epilog=epilog
    )


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", nargs="?", metavar="TARGET", help="see below")
    parser.add_argument(
        "--max-steps",
        type=at_least_zero(int),
        default=MAX_STEPS,
        metavar="N",
        help=f"refuse to unroll more steps than this (default: {MAX_STEPS})",
    )
    parser.add_argument(
        "--verbose",
        action="store_true",
        help="show PyTorch's and ExecuTorch's own output",
    )


def add_kernels(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--kernels",
        action="append",
        metavar="NAME_OR_YAML",
        help=f"{purpose}: portable, quantized, cortex_m, optimized, aten, c or a "
        "path. Repeat it for several",
    )


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace an existing file")


def add_formats(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print JSON")
    formats.add_argument("--markdown", action="store_true", help="print Markdown")
    formats.add_argument(
        "--html",
        type=output_path,
        metavar="FILE",
        help="also write one self-contained page",
    )
    add_force(parser)
