"""Where a node of the IR came from, for the C's comments and for each layer's cost."""

from typing import NamedTuple


class Layer(NamedTuple):
    #: What reports call it, such as ``encoder.lstm (LSTM)``.
    name: str
    #: The module's path in the model, such as ``encoder.lstm``. It may be empty.
    path: str = ""
    #: False if the model's layers are not known, and the importer made this one up.
    is_from_model: bool = True


class Location(NamedTuple):
    #: The instruction's number in the .pte, which comments in the C quote.
    instruction: int | None = None
    #: That instruction's operator, such as ``addmm``.
    operator: str = ""
    layer: Layer | None = None


#: Of what the compiler adds by itself, such as the copy of an output to the caller.
NOWHERE = Location()
