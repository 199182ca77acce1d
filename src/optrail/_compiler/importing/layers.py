"""Each instruction's location, with made-up layers if the model's are not known."""

from optrail._base import opnames
from optrail._compiler.ir.locations import Layer, Location
from optrail._compiler.origins import Origins
from optrail._pte.dataflow import access
from optrail._pte.program import Instruction, Method


def locations_of(method: Method, origins: Origins) -> list[Location]:
    made_up = _layers_by_weight(method)
    return [
        Location(number, _operator(call), origins.layers.get(number, made_up[number]))
        for number, call in enumerate(method.body.instructions)
    ]


def _operator(call: Instruction) -> str:
    return opnames.base(call.target or call.kind).rpartition("::")[2]


def _layers_by_weight(method: Method) -> list[Layer]:
    """The calls that use one matrix of weights make a layer, as unrolled steps do.

    Every other call is grouped with those of the same operator.
    """
    values, names = method.body.values, []
    #: For each matrix, and each transposed or sliced copy, where the file stores it.
    stored_at = {
        index: value.data_index
        for index, value in enumerate(values)
        if value.data_index and not value.arena and value.length > 1
    }
    first_users: dict[int, str] = {}
    for number, call in enumerate(method.body.instructions):
        name, uses = _operator(call), access(call, method)
        tensors = [index for index in uses.reads if values[index].kind == "Tensor"]
        matrices = [stored_at[index] for index in tensors if index in stored_at]
        if matrices and len(matrices) == len(tensors):
            stored_at |= dict.fromkeys(uses.writes, matrices[0])
        elif matrices:
            name = first_users.setdefault(matrices[0], f"{name} (instruction {number})")
        names.append(name)
    return [Layer(name, is_from_model=False) for name in names]
