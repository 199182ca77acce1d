"""The model on a longer window, which shows what depends on the window's length."""

from collections.abc import Callable, Mapping

from torch.fx import Graph

from optrail._base.quantities import ceiling
from optrail._compiler.frontend.schedule import copied

#: Given time's axis in some inputs and a number of time steps, the model's graph for
#: a window of that length. None if the model takes no such window.
Retrace = Callable[[Mapping[int, int], int], Graph | None]


class LongerWindows:
    """Traces each longer window at most once, since that is slow."""

    def __init__(self, retrace: Retrace | None) -> None:
        self._retrace = retrace
        self._graphs: dict[object, Graph | None] = {}

    def graph(
        self, time_axes: Mapping[int, int], length: int, hop: int
    ) -> Graph | None:
        """A graph of its own for about twice ``length``, if the model takes that."""
        if self._retrace is None:
            return None
        longer = length + ceiling(length, hop) * hop
        key = tuple(time_axes.items()), longer
        if key not in self._graphs:
            self._graphs[key] = self._retrace(time_axes, longer)
        graph = self._graphs[key]
        return copied(graph) if graph else None
