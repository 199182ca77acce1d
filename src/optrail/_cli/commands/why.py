"""`optrail why`."""

from argparse import Namespace
from typing import Any, TextIO

from optrail._cli.arguments import add_command, add_formats, add_kernels
from optrail._cli.output import BLOCKED, FINE, emit
from optrail._display.blocks import Document


def add_to(commands: Any) -> None:
    parser = add_command(commands, "why", "explain an operator, in any spelling")
    parser.add_argument(
        "operators",
        nargs="+",
        metavar="OPERATOR",
        help="a name, or an error message in quotes",
    )
    add_kernels(parser, "a further list to search")
    add_formats(parser)


def run(options: Namespace, out: TextIO) -> int:
    from optrail._api.explaining import why, why_blocks, why_json

    answers = [why(query, kernels=options.kernels or ()) for query in options.operators]
    emit(Document(why_blocks(answers)), lambda: why_json(answers), options, out)
    return FINE if all(answer.found for answer in answers) else BLOCKED
