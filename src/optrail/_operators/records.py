"""What `why` found, as a frozen record."""

from dataclasses import dataclass

from optrail._display.blocks import Block, View
from optrail._operators.facts import OperatorFacts
from optrail._operators.layout import why_blocks


@dataclass(frozen=True)
class Explanation(View):
    """What :func:`why` found for one query. It displays as a table."""

    #: The text that was asked about.
    query: str
    #: The overloads that it names.
    overloads: tuple[OperatorFacts, ...]
    #: Similar names, when it names none.
    suggestions: tuple[str, ...]
    #: The kernel lists that were read.
    kernel_lists: tuple[str, ...]

    @property
    def found(self) -> bool:
        """Whether the query names an operator."""
        return bool(self.overloads)

    @property
    def core(self) -> bool:
        """Whether any of the overloads is Core ATen."""
        return any(facts.core for facts in self.overloads)

    def _blocks(self) -> list[Block]:
        return why_blocks([self])
