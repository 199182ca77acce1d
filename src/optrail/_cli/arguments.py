"""The commands' arguments and help. A flag has the name of its Python twin."""

import argparse
import functools
import math
from pathlib import Path
from typing import Any, NoReturn

from optrail._base.errors import InputError
from optrail._base.limits import MAX_STEPS

TARGETS = """\
TARGET is one of:
  model.py[:name]  a script whose function (default: build) returns
                   (model, args), (model, args, kwargs) or
                   (model, args, kwargs, settings)
  model.pt2        a program saved by torch.export.save
  model.onnx       an ONNX model with float weights
  model.pte        an ExecuTorch program; also as a .bpte, or as an
                   array in a .c or .h file
If you give no TARGET, the guide's small LSTM is used.

A .py or .pt2 target runs code, so use only files that you trust.
Reading a .pte file runs no code. An .onnx file is run by ONNX Runtime."""

EXIT_CODES = """\
exit codes:
  0  success
  1  the model is blocked or does not fit, or there is no such operator
  2  a flag or a file is unusable"""


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        layout = functools.partial(argparse.RawDescriptionHelpFormatter, width=79)
        # An abbreviation would stop working as soon as a similar flag is added.
        super().__init__(**options, allow_abbrev=False, formatter_class=layout)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


class Assignments(argparse.Action):
    """Collects the ``NAME=VALUE`` of each use of a flag into a dict."""

    def __call__(
        self, parser: Any, namespace: Any, text: Any, flag: str | None = None
    ) -> None:
        name, _, value = text.rpartition("=")
        given = getattr(namespace, self.dest) or {}
        if not (name and value):
            parser.error(f"{flag} takes {self.metavar}, not {text!r}")
        if name in given:
            parser.error(f"{flag} is given twice for {name!r}")
        setattr(namespace, self.dest, {**given, name: value})


def make_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="optrail",
        description="See which operators an ExecuTorch model needs, and fit it to a\n"
        "Cortex-M4.",
        epilog=f"{TARGETS}\n\n{EXIT_CODES}",
    )
    parser.add_argument(
        "--version", action="store_true", help="print the versions in use"
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for add in (add_inspect, add_why, add_budget, add_header, add_fit):
        add(commands)
    return parser


def add_inspect(commands: Any) -> None:
    parser = add_command(
        commands, "inspect", "list a model's operators and what blocks it", TARGETS
    )
    add_target(parser)
    add_kernels(
        parser, "a library of kernels that your build links (default: portable)"
    )
    parser.add_argument(
        "--atol",
        type=at_least_zero(float),
        help="how far an output may differ from PyTorch's, as an absolute amount "
        "(default: depends on the dtype)",
    )
    parser.add_argument(
        "--strict", action="store_true", help="exit with 1 on a warning too"
    )
    add_formats(parser)


def add_why(commands: Any) -> None:
    parser = add_command(
        commands, "why", "say whether an operator runs, or explain an error message"
    )
    parser.add_argument(
        "operators",
        nargs="+",
        metavar="OPERATOR",
        help="an operator's name in any spelling, such as lstm or aten::add.out; an "
        "error message in quotes; or - to read a message from standard input",
    )
    add_kernels(parser, "one more kernel list to search")
    add_formats(parser)


def add_budget(commands: Any) -> None:
    parser = add_command(
        commands,
        "budget",
        "estimate ExecuTorch's flash, RAM and time on a Cortex-M4",
        TARGETS,
    )
    add_target(parser)
    add_limits(parser)
    parser.add_argument(
        "--method", metavar="NAME", help="count only this method (default: all)"
    )
    add_formats(parser)


def add_header(commands: Any) -> None:
    parser = add_command(
        commands, "header", "write a .pte as a C header, and print the build flags"
    )
    parser.add_argument("pte", type=Path, metavar="PTE", help="the .pte file")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="the header file to write (default: NAME_pte.h)",
    )
    parser.add_argument(
        "--name",
        default="model",
        help="the prefix of the header's identifiers (default: model)",
    )
    add_force(parser)


def add_fit(commands: Any) -> None:
    parser = add_command(
        commands, "fit", "write firmware for a Cortex-M4, and check it", TARGETS
    )
    add_target(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=output_path,
        required=True,
        metavar="DIR",
        help="the folder to write the firmware into",
    )
    parser.add_argument(
        "--runtime",
        choices=("executorch", "c"),
        help="what runs the model; c is plain C with no runtime (default: c if it has "
        "all the model's operators, otherwise executorch)",
    )
    parser.add_argument(
        "--stream",
        action="store_true",
        help="make each call take only the newest time steps, not a whole window, and "
        "keep the state in the firmware",
    )
    parser.add_argument(
        "--state",
        action=Assignments,
        metavar="IN=OUT",
        help="keep the input IN in the firmware, and replace it by the output OUT "
        "after each call. Repeat it for several",
    )
    parser.add_argument(
        "--weights",
        choices=("float32", "int16", "int8"),
        default="float32",
        help="how to store the weights of large layers; integers are smaller and "
        "faster, and need plain C (default: float32)",
    )
    parser.add_argument(
        "--data",
        metavar="FILE.npz",
        help="also check the firmware on these recordings: an array for each input, "
        "and optionally one named labels or targets",
    )
    parser.add_argument(
        "--tolerance",
        type=at_least_zero(float),
        metavar="T",
        help="the error to accept in each output channel, as a share of its standard "
        "deviation (default for integer weights: 0.1)",
    )
    add_limits(parser)
    parser.add_argument(
        "--name",
        default="model",
        help="the prefix of the firmware's files and identifiers (default: model)",
    )
    parser.add_argument(
        "--compiler",
        choices=("gcc", "zig"),
        help="the compiler that builds the C for measuring (default: arm-none-eabi-gcc "
        "if it is on the PATH, otherwise zig)",
    )
    parser.add_argument(
        "--explain",
        action="store_true",
        help="print the program after each pass of optrail's compiler",
    )
    add_formats(parser)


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


def add_command(
    commands: Any, name: str, summary: str, epilog: str = ""
) -> argparse.ArgumentParser:
    description = summary[0].upper() + summary[1:] + "."
    return commands.add_parser(
        name, help=summary, description=description, epilog=epilog
    )


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", nargs="?", metavar="TARGET", help="the model; see below"
    )
    parser.add_argument(
        "--shape",
        action=Assignments,
        metavar="NAME=1,576",
        help="the sizes of an ONNX input whose shape the file leaves open. Repeat it "
        "for several",
    )
    parser.add_argument(
        "--set",
        action=Assignments,
        metavar="NAME=16000",
        help="make an ONNX input a constant. Repeat it for several",
    )
    parser.add_argument(
        "--max-steps",
        type=at_least_zero(int),
        default=MAX_STEPS,
        metavar="N",
        help="refuse a model that would unroll to more time steps than this "
        f"(default: {MAX_STEPS})",
    )
    parser.add_argument(
        "--verbose",
        action="store_true",
        help="show PyTorch's and ExecuTorch's own output",
    )


def add_limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ram", metavar="SIZE", help="the chip's RAM, such as 64K")
    parser.add_argument(
        "--flash", metavar="SIZE", help="the chip's flash, such as 256K or 1M"
    )
    parser.add_argument(
        "--mhz", metavar="RATE", help="the chip's clock in MHz, such as 80"
    )
    parser.add_argument(
        "--deadline",
        metavar="TIME",
        help="the time allowed for one call, such as 20ms, or the rate of calls, such "
        "as 16kHz",
    )
    parser.add_argument(
        "--wait-states",
        metavar="N",
        help="the extra cycles that each read of the flash takes (default: those of "
        "the common chip whose flash is slowest at that clock)",
    )
    parser.add_argument(
        "--flash-width",
        metavar="BITS",
        help="the bits that one read of the flash fetches, 64 or 128 (default: those "
        "of the same common chip)",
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
    parser.add_argument("--force", action="store_true", help="replace existing files")


def add_formats(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print JSON")
    formats.add_argument("--markdown", action="store_true", help="print Markdown")
    formats.add_argument(
        "--html",
        type=output_path,
        metavar="FILE",
        help="also write the report as one self-contained HTML page",
    )
    add_force(parser)
