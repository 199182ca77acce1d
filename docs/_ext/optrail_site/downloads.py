"""A tutorial's downloads: the script as written, its notebook, and a zip of both.

sphinx-gallery offers the copy that it ran, and a notebook with reStructuredText left
in it. These take their places. The notebook's prose is the built page's, as Markdown.
"""

import ast
import re
import zipfile
from pathlib import Path

import nbformat
from bs4 import BeautifulSoup
from docutils import nodes
from markdownify import MarkdownConverter
from sphinx.application import Sphinx
from sphinx_gallery.py_source_parser import split_code_and_text_blocks

from optrail_site import gallery, hidden

#: In a built page, before each block of the script but the first.
_BOUNDARY = "<!-- block -->"
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_CONVERTER = MarkdownConverter(
    heading_style="ATX", bullets="*", wrap=True, wrap_width=None, escape_misc=False
)


def _mark_blocks(app: Sphinx, doctree: nodes.document) -> None:
    """Put a comment into the built page wherever a block of the script begins."""
    for comment in list(doctree.findall(nodes.comment)):
        if comment.astext().startswith("GENERATED FROM PYTHON SOURCE LINES"):
            comment.replace_self(nodes.raw("", _BOUNDARY, format="html"))


def _markdown(html: str) -> str:
    """A piece of a built page as Markdown for a notebook."""
    soup = BeautifulSoup(html, "html.parser")
    for element in soup.select(".headerlink, img, script, style"):
        element.decompose()
    for link in soup.select("a"):
        # A downloaded file cannot reach the site's other pages.
        if not re.match("https?://", str(link.get("href"))):
            link.unwrap()
    for admonition in soup.select(".admonition"):
        admonition.name = "blockquote"
    for title in soup.select(".admonition-title"):
        title.name = "strong"
    for text in soup.find_all(string=re.compile("[<$]")):
        if not text.find_parent(["code", "pre"]):  # Jupyter reads tags and TeX.
            text.replace_with(text.replace("<", "&lt;").replace("$", r"\$"))
    return str(_CONVERTER.convert_soup(soup)).strip()


def _only_asserts(code: str) -> bool:
    return all(isinstance(node, ast.Assert) for node in ast.parse(code).body)


def _code_cells(code: str) -> list[nbformat.NotebookNode]:
    """Split a block of code into notebook cells.

    Hidden assertions are left out. Other hidden code stays, folded, because it draws
    the tables that the prose reads.
    """
    cells = []
    for piece, is_hidden in hidden.parts(code):
        if not is_hidden:
            cells.append(nbformat.v4.new_code_cell(piece))
        elif not _only_asserts(piece):
            folded = {"jupyter": {"source_hidden": True}}
            cells.append(nbformat.v4.new_code_cell(piece, metadata=folded))
    return cells


def _notebook(script: Path, page: str) -> str:
    """A tutorial's notebook, with the script's code and the built page's prose."""
    _, blocks = split_code_and_text_blocks(script)
    title_at = page.index("<h1>", page.index("<article"))
    body = page[title_at:]
    cells = []
    # The page has one more block than the script: gallery.py adds it.
    for block, html in zip(blocks, body.split(_BOUNDARY)[:-1], strict=True):
        if block.type == "code":
            cells += _code_cells(block.content)
        elif text := _markdown(html):
            cells.append(nbformat.v4.new_markdown_cell(text))
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"  # Random otherwise, and two builds would differ.
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})
    return str(nbformat.writes(notebook))


def _replace_downloads(app: Sphinx, error: Exception | None) -> None:
    """Overwrite each tutorial's three downloads in the built site."""
    if error is not None or app.builder.format != "html":
        return
    for script in gallery.scripts(app):
        folder = Path(app.outdir, gallery.GENERATED, script.parent.name)
        page = (folder / f"{script.stem}.html").read_text(encoding="utf-8")
        pattern = rf'href="([./]*_downloads/\w+/{re.escape(script.stem)}(\.\w+))"'
        paths = {suffix: folder / link for link, suffix in re.findall(pattern, page)}
        contents = {
            ".py": script.read_bytes(),
            ".ipynb": _notebook(script, page).encode(),
        }
        with zipfile.ZipFile(paths[".zip"], "w") as archive:
            for suffix, content in contents.items():
                paths[suffix].write_bytes(content)
                archive.writestr(zipfile.ZipInfo(script.stem + suffix), content)


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", _mark_blocks)
    app.connect("build-finished", _replace_downloads)
