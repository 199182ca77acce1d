"""Where in the user's model each part of a .pte came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from optrail._compiler.ir.locations import Layer
from optrail._graph.stages import Origin


@dataclass(frozen=True)
class Origins:
    """What the front end knows of the method ``forward``. A bare .pte has none."""

    #: The layer of each instruction, by the instruction's index.
    layers: Mapping[int, Layer] = field(default_factory=dict)
    #: The name of a weight or a state, such as ``lstm.weight_ih_l0``, by its value's
    #: index. One that is computed from several has their names, joined by " and ".
    names: Mapping[int, str] = field(default_factory=dict)
    #: The user's line behind each instruction, by the instruction's index.
    calls: Mapping[int, Origin] = field(default_factory=dict)
