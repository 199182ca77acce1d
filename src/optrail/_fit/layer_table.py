"""The report's table of what each layer takes."""

from collections.abc import Sequence

from optrail._compiler.costs.by_layer import LayerCost
from optrail._display.blocks import Table
from optrail._display.values import Bar

#: With more layers than this, the smallest share one row.
_MOST_LAYERS = 12


def layer_table(layers: Sequence[LayerCost]) -> Table:
    """``layers`` ends with what they share."""
    *own, shared = layers
    totals = _summed("", layers)
    if len(own) > _MOST_LAYERS:
        by_size = sorted(own, key=lambda layer: -_largest_share(layer, totals))
        others = by_size[_MOST_LAYERS - 1 :]
        own = [layer for layer in own if layer not in others]
        own.append(_summed(f"{len(others)} other layers", others))
    rows = [
        (
            layer.name,
            layer.weights,
            Bar(layer.cycles, totals.cycles),
            Bar(layer.flash_bytes, totals.flash_bytes),
            Bar(layer.ram_bytes, totals.ram_bytes),
        )
        for layer in (*own, shared)
    ]
    headers = "Layer", "Weights", "Estimated cycles", "Flash, bytes", "RAM, bytes"
    return Table(headers, rows, "What each layer takes in plain C")


def _summed(name: str, layers: Sequence[LayerCost]) -> LayerCost:
    return LayerCost(
        name,
        cycles=sum(layer.cycles for layer in layers),
        flash_bytes=sum(layer.flash_bytes for layer in layers),
        ram_bytes=sum(layer.ram_bytes for layer in layers),
        weights=None,
    )


def _largest_share(layer: LayerCost, totals: LayerCost) -> float:
    return max(
        layer.cycles / totals.cycles,
        layer.flash_bytes / totals.flash_bytes,
        layer.ram_bytes / max(totals.ram_bytes, 1),
    )
