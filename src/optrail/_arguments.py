"""The command line's arguments and help."""

import argparse
import math
from pathlib import Path
from typing import Any, NoReturn

from optrail._errors import InputError
from optrail._inspect.targets import MAX_STEPS

_TARGETS = """\
TARGET is one of:
  model.py[:name]  a script whose function (default: build) returns
                   (model, args) or (model, args, kwargs)
  model.pt2        a program saved by torch.export.save
  model.pte        an ExecuTorch program
With none, it is the guide's LSTM.

A .py or .pt2 target runs code, so use only files that you trust.
Reading a .pte runs none."""

_EXIT_CODES = """\
exit codes:
  0  fine
  1  the model is blocked or does not fit, or there is no such operator
  2  the input is unusable"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation would stop working as soon as a similar flag is added.
        super().__init__(**options, allow_abbrev=False, formatter_class=_layout)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _at_least_zero(kind: Any) -> Any:
    def convert(text: str) -> Any:
        value = kind(text)
        if not 0 <= value < math.inf:
            raise ValueError(text)
        return value

    convert.__name__ = "non-negative number"
    return convert


def _layout(prog: str) -> argparse.HelpFormatter:
    return argparse.RawDescriptionHelpFormatter(prog, width=79)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="optrail",
        description="See which operators an ExecuTorch model needs, and whether it "
        "fits a\nCortex-M4.",
        epilog=f"{_TARGETS}\n\n{_EXIT_CODES}",
    )
    parser.add_argument(
        "--version", action="store_true", help="print the versions in use"
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str, epilog: str = "") -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            epilog=epilog,
        )

    inspect = command(
        "inspect", "list a model's operators and what blocks it", _TARGETS
    )
    _add_target(inspect)
    _add_kernels(inspect, "a library that your build links (default: portable)")
    inspect.add_argument(
        "--atol",
        type=_at_least_zero(float),
        help="the absolute difference from eager to allow (default: by dtype)",
    )
    inspect.add_argument(
        "--strict", action="store_true", help="exit 1 on a warning too"
    )
    _add_formats(inspect)

    why = command("why", "explain an operator, in any spelling")
    why.add_argument(
        "operators",
        nargs="+",
        metavar="OPERATOR",
        help="a name, or an error message in quotes",
    )
    _add_kernels(why, "a further list to search")
    _add_formats(why)

    budget = command("budget", "work out flash and RAM on a Cortex-M4", _TARGETS)
    _add_target(budget)
    budget.add_argument("--ram", metavar="SIZE", help="the part's RAM, such as 64K")
    budget.add_argument("--flash", metavar="SIZE", help="its flash, such as 256K or 1M")
    budget.add_argument("--method", metavar="NAME", help="count one method, not all")
    _add_formats(budget)

    header = command("header", "write a C header and print the build flags")
    header.add_argument("pte", type=Path, metavar="PTE", help="the .pte file")
    header.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="the header (default: NAME_pte.h)",
    )
    header.add_argument(
        "--name", default="model", help="the prefix of its identifiers (default: model)"
    )
    _add_force(header)
    return parser


def _add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", nargs="?", metavar="TARGET", help="see below")
    parser.add_argument(
        "--max-steps",
        type=_at_least_zero(int),
        default=MAX_STEPS,
        metavar="N",
        help=f"refuse to unroll more steps than this (default: {MAX_STEPS})",
    )
    parser.add_argument(
        "--verbose",
        action="store_true",
        help="show PyTorch's and ExecuTorch's own output",
    )


def _add_kernels(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--kernels",
        action="append",
        metavar="NAME_OR_YAML",
        help=f"{purpose}: portable, quantized, cortex_m, optimized, aten or a path. "
        "Repeat it for several",
    )


def _add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace an existing file")


def _add_formats(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print JSON")
    formats.add_argument("--markdown", action="store_true", help="print Markdown")
    formats.add_argument(
        "--html", type=Path, metavar="FILE", help="also write one self-contained page"
    )
    _add_force(parser)
