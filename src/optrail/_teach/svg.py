"""Diagrams, narrow enough for a phone and drawn in the colour of the text."""

from collections.abc import Sequence
from html import escape

from optrail._display.blocks import Diagram
from optrail._display.values import printable
from optrail._graph.stage_tables import tally
from optrail._graph.stages import Stage

#: The call that leads to each stage, and what the stage is.
_STAGES = {
    "ATen": ("torch.export.export()", "ATen: as you wrote it"),
    "Core ATen": ("run_decompositions()", "Core ATen: decomposed"),
    "Edge": ("to_edge()", "Edge: copies, not views"),
    "ExecuTorch": ("to_executorch()", ".pte: what the device runs"),
}
_LINE_HEIGHT = 18
#: The height of one stage in `stage_diagram`: an arrow and a box.
_STAGE_HEIGHT = 78
_LINE = 'stroke="currentColor" stroke-width="1.2"'
Point = tuple[float, float]


def picture(
    width: float, height: float, description: str, shapes: Sequence[str]
) -> str:
    """Wrap shapes in an SVG element, with a description for screen readers."""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" '
        f'aria-label="{escape(description)}" viewBox="0 0 {width:.0f} {height:.0f}" '
        f'width="{width * 1.1:.0f}" fill="currentColor" font-family="sans-serif" '
        f'text-anchor="middle">{"".join(shapes)}</svg>'
    )


def _text(x: float, y: float, text: str, style: str = "") -> str:
    content = escape(printable(text))
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="14" {style}>{content}</text> '


def box(
    x: float,
    y: float,
    width: float,
    lines: Sequence[str],
    dashed: bool = False,
    colour: str = "",
) -> str:
    """A box with text, centred on (x, y). Every line but the last is bold."""
    if colour:
        edge = f'stroke="{colour}" stroke-width="2"'
        fill = f'fill="{colour}" fill-opacity="0.28"'
    elif dashed:
        edge = f'{_LINE} stroke-dasharray="4 3"'
        fill = 'fill="none"'
    else:
        edge = _LINE
        fill = 'fill-opacity="0.07"'
    height = box_height(lines)
    top = y - height / 2
    shapes = [
        f'<rect x="{x - width / 2:.1f}" y="{top:.1f}" width="{width:.1f}" '
        f'height="{height}" rx="5" {edge} {fill}/>'
    ]
    for row, line in enumerate(lines, start=1):
        style = 'font-weight="bold"' if row < len(lines) else ""
        shapes.append(_text(x, top + _LINE_HEIGHT * row, line, style))
    return "".join(shapes)


def box_height(lines: Sequence[str]) -> int:
    return _LINE_HEIGHT * len(lines) + 8


def arrow(path: str, base: Point, tip: Point) -> str:
    """A line along an SVG path, and a triangular head from ``base`` to ``tip``."""
    base_x, base_y = base
    tip_x, tip_y = tip
    # Half of the head's width, at a right angle to its direction.
    dx = (tip_y - base_y) / 2.2
    dy = (base_x - tip_x) / 2.2
    corners = (tip, (base_x + dx, base_y + dy), (base_x - dx, base_y - dy))
    return (
        f'<path d="{path}" fill="none" {_LINE}/><polygon points="{points(corners)}"/>'
    )


def points(corners: Sequence[Point]) -> str:
    """Points as SVG lists them."""
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)


def stage_diagram(*stages: Stage) -> Diagram:
    """The stages from top to bottom, each with its counts."""
    shapes, lines = [], []
    for index, stage in enumerate(stages):
        call, name = _STAGES[stage.name]
        counts = tally(stage)
        top = _STAGE_HEIGHT * index
        shapes += [
            arrow(f"M60,{top + 2} v22", base=(60, top + 24), tip=(60, top + 32)),
            _text(74, top + 21, call, 'text-anchor="start"'),
            box(150, top + 55, width=296, lines=(name, counts)),
        ]
        lines.append(f"{call} gives {name}; {counts}")
    height = _STAGE_HEIGHT * len(stages) + 2
    svg = picture(300, height, ". ".join(lines), shapes)
    return Diagram(svg, "\n".join(lines), title="")
