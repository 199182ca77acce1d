"""`optrail why`."""

import sys
from argparse import Namespace
from typing import Any, TextIO

from optrail._cli.arguments import add_command, add_formats, add_kernels
from optrail._cli.output import BLOCKED, FINE, emit
from optrail._cli.progress import Progress
from optrail._display.blocks import Document


def add_to(commands: Any) -> None:
    parser = add_command(
        commands, "why", "say whether an operator runs, or explain an error message"
    )
    parser.add_argument(
        "operators",
        nargs="+",
        metavar="OPERATOR",
        help="a name in any spelling, an error message in quotes, or - to read one "
        "from standard input",
    )
    add_kernels(parser, "a further list to search")
    add_formats(parser)


def run(options: Namespace, out: TextIO) -> int:
    queries = [
        sys.stdin.buffer.read().decode(errors="replace") if query == "-" else query
        for query in options.operators
    ]
    with Progress():
        from optrail._api.explaining import explain, why_blocks, why_json

        answers = explain(queries, options.kernels or ())
    emit(Document(why_blocks(answers)), lambda: why_json(answers), options, out)
    return FINE if all(answer.found for answer in answers) else BLOCKED
