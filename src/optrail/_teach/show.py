"""What a tutorial puts out, in a terminal or a notebook, and what it does not."""

import contextlib
import re
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

from optrail._base.errors import summary
from optrail._base.noise import filter_known_warnings, silenced
from optrail._display.blocks import Dump, View

# The indent sets one error apart from the next.
_ERROR_LAYOUT = textwrap.TextWrapper(
    80, subsequent_indent="    ", max_lines=8, placeholder=" ..."
)
#: An import error ends with where the module is installed, which differs by machine.
_PATH_AT_THE_END = re.compile(r" \((?:/|[A-Z]:\\).*\)$")


class Screen:
    """Where views and figures go. A host that shows them itself replaces `screen`."""

    def view(self, view: View) -> None:
        """Show a view: as HTML in a notebook, and as text anywhere else."""
        if _in_notebook():
            # Rendered here, because IPython swallows exceptions.
            forms = {"text/html": view._repr_html_(), "text/plain": str(view)}
            sys.modules["IPython"].display.display(forms, raw=True)
        else:
            print(f"\n{view}\n")

    def figure(self, figure: Any) -> None:
        """Show a Matplotlib figure or, without a display, print its title."""
        import matplotlib.pyplot as plt

        if _in_notebook() or figure.canvas.required_interactive_framework:
            plt.show()
        else:
            title = figure.get_suptitle() or figure.axes[0].get_title()
            print(f"[A plot, which needs a display or a notebook: {title}]")
            plt.close(figure)


screen = Screen()


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def show(*items: Any) -> None:
    """Show views, Matplotlib figures or text: as text in a terminal, else as HTML."""
    for item in items:
        if hasattr(item, "savefig"):
            screen.figure(item)
        elif isinstance(item, View):
            screen.view(item)
        else:
            screen.view(Dump(str(item)))


@contextlib.contextmanager
def must_fail(text: str) -> Iterator[None]:
    """Print the error that a block raises, and fail unless it holds ``text``."""
    try:
        yield
    except Exception as error:
        if text not in str(error):
            raise AssertionError(f"expected {text!r}, got {summary(error)}") from error
        message = f"{type(error).__name__}: {_line_with(text, error)}"
        print(_ERROR_LAYOUT.fill(message))
    else:
        raise AssertionError(f"expected an error with {text!r}, but nothing failed")


def _line_with(text: str, error: Exception) -> str:
    """The line of an error's message that holds ``text``, or else its first line."""
    lines = str(error).strip().splitlines()
    matching = [line for line in lines if text in line]
    line = matching[0] if matching else lines[0]
    return _PATH_AT_THE_END.sub("", line).strip()


def quiet() -> None:
    """Hide the harmless warnings that torch and executorch are known to print.

    Call it before importing ``executorch``. Other warnings still show.
    """
    filter_known_warnings()
    with silenced():
        from optrail._torch import upstream

        # The runtime logs five lines about the CPU when it first needs its threads.
        upstream.thread_count()
