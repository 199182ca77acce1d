"""Linked listings as HTML: plain dumps, which panes.js then makes interactive."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

from optrail._display.values import Tag, printable

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Line:
    """One line of a pane. Lines are numbered through all panes, from 0."""

    text: str
    #: What stands before it, such as an instruction's index or a gate.
    labels: tuple[str, ...] = ()
    #: What follows it in a fainter type.
    aside: str = ""
    #: How deep it is inside a loop, a branch or a delegate.
    depth: int = 0
    #: The lines that it was made from.
    parents: tuple[int, ...] = ()
    #: The lines that it describes. Choosing it chooses them, and it lights with them.
    members: tuple[int, ...] = ()


@dataclass(frozen=True)
class Pane:
    """One listing, such as a stage's graph."""

    #: Its name in the page's address.
    key: str
    title: str
    #: What makes this stage, or why it has no lines.
    note: str
    lines: Sequence[Line] = ()


@dataclass(frozen=True)
class Option:
    """A named set of lines, which a chooser offers."""

    key: str
    label: str
    members: Sequence[int]


@dataclass(frozen=True)
class Chooser:
    """A menu of sets of lines. With several menus, the lines in all sets are chosen."""

    key: str
    title: str
    options: Sequence[Option]


def _escaped(text: str) -> str:
    return escape(printable(text))


def label_html(label: str) -> str:
    """A line's label, on its colour if it is a `Tag`."""
    text = _escaped(label)
    if isinstance(label, Tag):
        hue = f"--optrail-hue:{escape(label.colour)}"
        return f'<span class="optrail-tag" style="{hue}">{text}</span>'
    return f'<span class="optrail-label">{text}</span>'


def line_text(line: Line) -> str:
    """A line as plain text: its labels, its indented text and its aside."""
    parts = (*line.labels, "  " * line.depth + line.text, line.aside)
    return printable(" ".join(part for part in parts if part))


def _line(line: Line) -> str:
    text = "".join(f"{label_html(label)} " for label in line.labels)
    text += "  " * line.depth + _escaped(line.text)
    if line.aside:
        text += f" <small>{_escaped(line.aside)}</small>"
    return f"<span>{text}\n</span>"


def _pane(pane: Pane) -> str:
    title, note = _escaped(pane.title), _escaped(pane.note)
    head = f'<p class="optrail-pane-title"><strong>{title}</strong> '
    if pane.lines:
        lines = "".join(map(_line, pane.lines))
        body = f'<small>{note}</small></p><pre tabindex="0" role="group" '
        body += f'aria-label="{title}">{lines}</pre>'
    else:
        body = f'</p><p class="optrail-pane-empty">{note}</p>'
    return f'<div class="optrail-pane" data-key="{escape(pane.key)}">{head}{body}</div>'


def _chooser(chooser: Chooser) -> str:
    """A chooser as a menu, or as buttons if its options have colours to show."""
    key, title = escape(chooser.key), escape(chooser.title)
    if all(isinstance(option.label, Tag) for option in chooser.options):
        buttons = "".join(
            f'<button type="button" value="{escape(option.key)}" aria-pressed="false">'
            f"{label_html(option.label)}</button>"
            for option in (*chooser.options, Option("", "all", ()))
        )
        return (
            f'<span role="group" aria-label="{title}" data-chooser="{key}">'
            f"{title} {buttons}</span>"
        )
    options = "".join(
        f'<option value="{escape(option.key)}">{_escaped(option.label)}</option>'
        for option in chooser.options
    )
    return (
        f'<label>{title} <select data-chooser="{key}"><option value="">all</option>'
        f"{options}</select></label>"
    )


def _links(panes: Sequence[Pane], choosers: Sequence[Chooser], opening: str) -> str:
    """How the lines relate, as the JSON that panes.js reads."""
    lines = [line for pane in panes for line in pane.lines]
    sets = {}
    for chooser in choosers:
        sets[chooser.key] = {option.key: option.members for option in chooser.options}
    links = {
        "parents": [line.parents for line in lines],
        "members": {i: line.members for i, line in enumerate(lines) if line.members},
        "sets": sets,
        "opening": opening,
    }
    return json.dumps(links, separators=(",", ":"))


def to_html(panes: Sequence[Pane], choosers: Sequence[Chooser], opening: str) -> str:
    """The panes with their controls, style sheet and script."""
    style = (_HERE / "panes.css").read_text(encoding="utf-8")
    script = (_HERE / "panes.js").read_text(encoding="utf-8")
    return (
        # Without the second attribute, JupyterLab takes the arrow keys.
        '<div class="optrail-trail" data-lm-suppress-shortcuts="true" '
        f"data-links='{escape(_links(panes, choosers, opening))}'>"
        f'<style>{style}</style><div class="optrail-controls" hidden>'
        f"{''.join(map(_chooser, choosers))}"
        '<label><input type="checkbox"> Hide unlit lines</label>'
        '<button type="button" class="optrail-clear">Clear</button>'
        '<p role="status"></p></div>'
        f'<div class="optrail-panes">{"".join(map(_pane, panes))}</div>'
        '<p class="optrail-keys" hidden>Choose any line to light the lines that it '
        "came from and the lines that it became. With the keyboard, ↑ and ↓ choose "
        "another line, ← and → move to the next pane, and Esc clears the choice. While "
        "unlit lines are hidden, ↑ and ↓ move among the lit lines, and Enter chooses "
        "one. A dotted rule marks where unlit lines are folded away.</p>"
        f"<script>{script}</script></div>"
    )
