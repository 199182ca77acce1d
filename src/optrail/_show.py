"""Showing a view where the script runs: a terminal, a notebook or the site."""

import base64
import contextlib
import os
import re
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

from optrail._errors import summary
from optrail._view import SITE_VARIABLE, Dump, View

#: Around the encoded HTML of a view in a tutorial's output, for the site to unpack.
OPENING, CLOSING = "<optrail-view>", "</optrail-view>"
# The indent sets one error apart from the next.
_ERROR_LAYOUT = textwrap.TextWrapper(
    80, subsequent_indent="    ", max_lines=8, placeholder=" ..."
)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def show(*items: Any) -> None:
    """Show views, Matplotlib figures or text: as text in a terminal, else as HTML."""
    for item in items:
        if hasattr(item, "savefig"):
            _show_figure(item)
            continue
        view = item if isinstance(item, View) else Dump(str(item))
        # Rendered here, because IPython and sphinx-gallery both swallow exceptions.
        if _in_notebook():
            forms = {"text/html": view._repr_html_(), "text/plain": str(view)}
            sys.modules["IPython"].display.display(forms, raw=True)
        elif SITE_VARIABLE in os.environ:
            encoded = base64.b64encode(view._repr_html_().encode()).decode()
            # In pieces, because docutils refuses very long lines.
            pieces = (encoded[i : i + 4000] for i in range(0, len(encoded), 4000))
            print(OPENING, *pieces, CLOSING, sep="\n")
        else:
            print(f"\n{view}\n")


def _show_figure(figure: Any) -> None:
    import matplotlib.pyplot as plt

    if SITE_VARIABLE in os.environ:
        return  # sphinx-gallery collects open figures after each cell.
    if _in_notebook() or figure.canvas.required_interactive_framework:
        plt.show()
    else:
        title = figure.get_suptitle() or figure.axes[0].get_title()
        print(f"[A plot, which needs a display or a notebook: {title}]")
        plt.close(figure)


@contextlib.contextmanager
def must_fail(text: str) -> Iterator[None]:
    """Print the error that a block raises, and fail unless it holds ``text``."""
    try:
        yield
    except Exception as error:
        if text not in str(error):
            raise AssertionError(f"expected {text!r}, got {summary(error)}") from error
        lines = str(error).strip().splitlines()
        line = next((line for line in lines if text in line), lines[0])
        # An import error ends with the folder that the module is installed in.
        line = re.sub(r" \((?:/|[A-Z]:\\).*\)$", "", line)
        message = f"{type(error).__name__}: {line.strip()}"
        print(_ERROR_LAYOUT.fill(message))
    else:
        raise AssertionError(f"expected an error with {text!r}, but nothing failed")
