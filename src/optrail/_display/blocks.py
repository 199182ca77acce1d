"""The blocks that every result is laid out in, whatever it is then rendered to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from optrail._display import text
from optrail._display.values import Tag

if TYPE_CHECKING:
    from optrail._display.panes import Chooser, Pane


class View:
    """Something that prints as text and displays as HTML in a notebook."""

    def _blocks(self) -> Sequence[Block]:
        raise NotImplementedError

    def __str__(self) -> str:
        return text.render(self._blocks())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        # Late, because pygments is slow to import and a terminal needs none of it.
        from optrail._display import html

        return html.fragment(self._blocks())

    def to_markdown(self) -> str:
        """As Markdown, for pasting into an issue."""
        from optrail._display import markdown

        return markdown.render(self._blocks())

    def to_html(self) -> str:
        """As one HTML page that loads nothing else."""
        from optrail._display import html

        return html.page(self._blocks())


class Block(View):
    """One piece of a result, such as a paragraph or a table."""

    #: Its key in each renderer's table of functions.
    _kind: ClassVar[str]

    def _blocks(self) -> Sequence[Block]:
        return [self]


@dataclass(frozen=True)
class Heading(Block):
    _kind = "heading"

    text: str


@dataclass(frozen=True)
class Paragraph(Block):
    """Prose, with code between backticks, after an optional bold label."""

    _kind = "paragraph"

    text: str
    label: str = ""
    #: ``ok``, ``error``, ``warning`` or ``note`` sets it off in HTML.
    tone: str = ""

    def lines(self) -> list[str]:
        return [self.text]


@dataclass(frozen=True)
class MultilineParagraph(Paragraph):
    """A paragraph in which each newline starts a new line, as in a quoted message."""

    def lines(self) -> list[str]:
        return self.text.split("\n")


@dataclass(frozen=True)
class Table(Block):
    """A table. Cells are text (code between backticks), numbers, booleans or None."""

    _kind = "table"

    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    title: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", [tuple(row) for row in self.rows])
        for row in self.rows:
            if len(row) != len(self.headers):
                raise ValueError(f"{len(self.headers)} headers, but a row is {row!r}")


@dataclass(frozen=True)
class Dump(Block):
    """Text shown as it is. It folds past 40 lines, or wholly if ``folded``."""

    _kind = "dump"

    text: str
    title: str = ""
    language: str = "text"
    folded: bool = False
    #: In HTML, one of these is coloured where it opens a line, before `` | ``.
    _tags: Sequence[Tag] = field(default=(), repr=False)
    #: Never folded, since the user asked for just this.
    _whole: bool = field(default=False, repr=False)


@dataclass(frozen=True)
class Diagram(Block):
    """An SVG picture, and the same in words for terminals."""

    _kind = "diagram"

    svg: str
    text: str
    title: str


@dataclass(frozen=True)
class Panes(Block):
    """Listings side by side, in which choosing a line lights its relatives."""

    _kind = "panes"

    panes: Sequence[Pane] = field(repr=False)
    choosers: Sequence[Chooser] = field(default=(), repr=False)
    #: What is chosen at first, as a query: ``gate=forget&step=1`` or ``line=edge-3``.
    opening: str = ""

    @property
    def dumps(self) -> list[Dump]:
        """Each pane as a plain dump, for text and Markdown, which cannot link lines."""
        from optrail._display.panes import line_text

        dumps = []
        for pane in self.panes:
            listing = "\n".join(line_text(line) for line in pane.lines)
            dumps.append(Dump(listing or pane.note, pane.title))
        return dumps


@dataclass(frozen=True)
class Document(View):
    """Several blocks that are shown as one result."""

    blocks: Sequence[Block]

    def _blocks(self) -> Sequence[Block]:
        return self.blocks
