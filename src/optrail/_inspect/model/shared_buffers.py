"""Buffers that two methods share in Python, and that a .pte gives each a copy of."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from optrail._display.values import code_list
from optrail._graph.stages import Origin
from optrail._inspect.findings.finding import Finding, finding
from optrail._inspect.model import hazards
from optrail._inspect.model.lowering import Lowering
from optrail._torch.job import Entry

#: The names of two methods, in alphabetical order.
MethodPair = tuple[str, str]


class _BufferUse(NamedTuple):
    method: str
    #: The buffer's name in that method's model.
    name: str
    #: The address of its storage, which is the same in every method that shares it.
    address: int
    #: The line at which the method writes to it, if it does.
    write: Origin | None


def warnings(lowered: Lowering) -> dict[MethodPair, Finding]:
    """A warning for each pair of methods of which one writes a buffer that both use."""
    if len(lowered.job.entries) == 1:
        return {}
    uses_by_address = defaultdict(list)
    for method, exported in lowered.exported.items():
        for use in _buffer_uses(method, lowered.job.entries[method], exported):
            uses_by_address[use.address].append(use)
    by_pair: dict[MethodPair, Finding] = {}
    for uses in uses_by_address.values():
        for first, second in itertools.product(uses, uses):
            if first.method < second.method and (first.write or second.write):
                pair = (first.method, second.method)
                by_pair.setdefault(pair, _warning(first, second))
    return by_pair


def _buffer_uses(method: str, entry: Entry, exported: Any) -> Iterator[_BufferUse]:
    """The buffers that one method reads or writes."""
    original = entry.reference or entry
    if original.is_exported:
        tensors = dict(original.model.named_buffers())
    else:
        tensors = dict(original.model.named_buffers(remove_duplicate=False))
    buffer_names = exported.graph_signature.inputs_to_buffers
    writes = dict(hazards.writes_to(exported, buffer_names))
    for node in exported.graph.find_nodes(op="placeholder"):
        name = buffer_names.get(node.name)
        if node.users and name in tensors:
            address = tensors[name].untyped_storage().data_ptr()
            yield _BufferUse(method, name, address, writes.get(node.name))


def _warning(first: _BufferUse, second: _BufferUse) -> Finding:
    return finding(
        "unshared-state",
        origins=[first.write, second.write],
        methods=f"`{first.method}` and `{second.method}`",
        buffers=code_list([first.name]),
        attribute=first.name.rpartition(".")[2],
    )
