"""Counting the claims that a page checked.

A claim is an `assert`, a `must_fail` or a call such as `assert_close`. The build runs
a copy of the code in which each one first prints its number, so a claim in a branch
that was not taken does not count, and one in a loop counts once. The numbers are cached
with the rest of the output, and taken out of it here.
"""

import ast
import re
from typing import Any

from docutils import nodes
from myst_nb.core.read import is_myst_markdown_notebook, read_myst_markdown_notebook
from sphinx.application import Sphinx

_PROBE = re.compile(r'print\("<optrail-claim \d+>"\)(?:; | or )')
_PRINTED = re.compile(r"<optrail-claim (\d+)>\n?")
#: The classes of printed output, in a tutorial and in a MyST page.
_OUTPUT_CLASSES = {"sphx-glr-script-out", "stream"}
_COUNT = "optrail_claims"


def _is_claim(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
        return name == "must_fail" or name.startswith("assert_")
    return isinstance(node, ast.Assert)


def with_probes(code: str, first: int = 0) -> str:
    """The same code on the same lines, with each claim printing its number."""
    try:
        found: list[Any] = list(filter(_is_claim, ast.walk(ast.parse(code))))
    except SyntaxError:  # Running it says so, unless it is IPython's own syntax.
        return code
    found.sort(key=lambda node: (node.lineno, node.col_offset))
    lines = code.encode().splitlines(keepends=True)  # Columns are counted in bytes.
    # From the last to the first, so that no probe moves a claim that is still to come.
    for number, node in reversed(list(enumerate(found, first))):
        # `print` gives None, so `print(...) or call` has the call's value.
        joiner = "; " if isinstance(node, ast.Assert) else " or "
        probe = f'print("<optrail-claim {number}>"){joiner}'.encode()
        line = lines[node.lineno - 1]
        column = node.col_offset
        lines[node.lineno - 1] = line[:column] + probe + line[column:]
    return b"".join(lines).decode()


def without_probes(code: str) -> str:
    return _PROBE.sub("", code)


def page_with_probes(text: str) -> str:
    """A Markdown page, with probes in its code cells."""
    if not is_myst_markdown_notebook(text):
        return text
    position = 0
    for cell in read_myst_markdown_notebook(text).cells:
        if cell.cell_type == "code":
            position = text.index("{code-cell}", position) + 1
            probed = with_probes(cell.source, first=len(_PROBE.findall(text)))
            text = text[:position] + text[position:].replace(cell.source, probed, 1)
    return text


def _probe_page(app: Sphinx, docname: str, source: list[str]) -> None:
    source[0] = page_with_probes(source[0])


def _count(app: Sphinx, doctree: nodes.document) -> None:
    """Count the claims that a page printed, and cut their numbers from its output."""
    checked: set[str] = set()
    for block in list(doctree.findall(nodes.literal_block)):
        text = block.astext()
        if _OUTPUT_CLASSES.isdisjoint(block["classes"]):
            continue
        checked.update(_PRINTED.findall(text))
        rest = _PRINTED.sub("", text)
        block.rawsource = rest
        block[:] = [nodes.Text(rest)]
        if not rest.strip():
            holder = block.parent
            holder.remove(block)
            if "cell_output" in holder["classes"] and not holder.children:
                holder.parent.remove(holder)
    doctree[_COUNT] = len(checked)


def _add_to_page(
    app: Sphinx, name: str, template: str, context: dict[str, Any], doctree: Any
) -> None:
    context["claims_checked"] = doctree.get(_COUNT, 0) if doctree else 0


def setup(app: Sphinx) -> None:
    app.connect("source-read", _probe_page)
    app.connect("doctree-read", _count, priority=400)
    app.connect("html-page-context", _add_to_page)
