"""Where in the user's model each part of a .pte came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Origins:
    """The layers and parameters behind the method ``forward`` of a .pte."""

    #: For each instruction, by its index, the path of its module, such as
    #: ``encoder.lstm``. The model's own ``forward`` has the path "".
    layers: Mapping[int, str] = field(default_factory=dict)
    #: For a constant, by its value's index, its name, such as ``lstm.weight_ih_l0``.
    #: One that is computed from several has their names, joined by " and ".
    weights: Mapping[int, str] = field(default_factory=dict)
