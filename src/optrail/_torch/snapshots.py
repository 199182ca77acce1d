"""A model's Python state at one moment: what has changed since, and putting it back."""

import array
import collections
import contextlib
import copy
import numbers
import pickle
import random
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from optrail._torch.heap import NOTHING, is_leaf, leaves, slots_of, walk

_CONTAINERS = dict | list | set | collections.deque
_ARRAYS = np.ndarray | bytearray | array.array
_GENERATORS = random.Random | np.random.RandomState | np.random.BitGenerator
_PRINTABLE = numbers.Number | np.generic | str | bytes | tuple | set | slice | range
#: The generators behind these modules' functions.
_SHARED_GENERATORS = {
    "random": vars(random)["random"].__self__,
    "numpy.random": vars(np.random)["rand"].__self__,
}


class Content(NamedTuple):
    """Enough of a value to tell whether it has changed, or grown."""

    size: int
    parts: list[Any]


class Snapshot:
    def __init__(self, root: Any) -> None:
        self.slots, self.things = walk(root)
        self.values = {path: slot.read() for path, slot in self.slots.items()}
        self.names = {path: slot.name for path, slot in self.slots.items()}
        #: All that export takes as fixed: everything but the numbers in tensors.
        self.forms = {p: self._form(value, p) for p, value in self.values.items()}
        for name, generator in _SHARED_GENERATORS.items():
            self.names[name], self.forms[name] = name, _content(generator)

    def _form(self, value: Any, path: str) -> Any:
        def leaf(index: int, it: Any) -> Any:
            if is_tensor(it):
                return it.shape, it.dtype
            if it is None or isinstance(it, _PRINTABLE):
                return repr(it)
            if isinstance(it, _ARRAYS | _GENERATORS):
                return _content(it)
            first = self.things[id(it)][0]
            if first != f"{path}/{index}":
                return first
            if isinstance(it, _CONTAINERS):
                return type(it), [*map(repr, it)] if isinstance(it, dict) else len(it)
            if isinstance(it, types.FunctionType):
                return it.__code__
            # An object that cannot be looked into must stay the same one.
            return type(it) if any(slots_of(it)) else id(it)

        outline = None if is_leaf(value) else (type(value), len(value))
        return outline, [leaf(*pair) for pair in enumerate(leaves(value))]

    def tensors(self, path: str) -> list[Tensor]:
        return [it for it in leaves(self.values.get(path)) if is_tensor(it)]

    def other_forms(self, later: "Snapshot") -> list[str]:
        """The names of the Python values and shapes that differ."""
        names = self.names | later.names
        paths = (p for p in names if self.forms.get(p) != later.forms.get(p))
        return list(dict.fromkeys(names[path] for path in paths))


def contents(value: Any) -> dict[str, Content]:
    """By name, what export freezes: all but the numbers in weights and buffers."""
    now = Snapshot([value])
    modules = (it for _, it in now.things.values() if isinstance(it, nn.Module))
    registered = {id(t) for m in modules for t in m.buffers(recurse=False)}
    found: dict[str, Content] = {}
    for path, name in now.names.items():
        tensors = [t for t in now.tensors(path) if not isinstance(t, nn.Parameter)]
        prints = [fingerprint(t) for t in tensors if id(t) not in registered]
        size, parts = found.get(name, Content(0, []))
        parts.append((now.forms[path], prints))
        found[name] = Content(size + 1 + sum(t.numel() for t in tensors), parts)
    return found


def is_tensor(value: Any) -> bool:
    """A lazy layer's weight is none yet: it has no shape."""
    return isinstance(value, Tensor) and not nn.parameter.is_lazy(value)


def _content(thing: Any) -> Hashable:
    if isinstance(thing, random.SystemRandom):
        return None
    if isinstance(thing, _GENERATORS):
        return pickle.dumps(thing.__getstate__())
    return np.shape(thing), hash(np.asarray(thing).tobytes())


def fingerprint(tensor: Tensor) -> Hashable:
    with contextlib.suppress(RuntimeError, TypeError):  # Sparse, say.
        return _content(bytes_of(tensor))
    return None


def bytes_of(tensor: Tensor) -> np.ndarray:
    return tensor.detach().reshape(-1).contiguous().view(torch.uint8).numpy()


def undoing(things: Iterable[Any]) -> Callable[[], None]:
    """A function that puts these objects back as they are now, as often as wanted."""
    steps = [_undoing(it) for it in (*things, *_SHARED_GENERATORS.values())]

    def undo() -> None:
        for step in steps:
            step()

    return undo


def _undoing(thing: Any) -> Callable[[], None]:
    """Another thread may be reading, so what did not change is left alone."""
    if is_tensor(thing):
        saved = thing.data, thing.detach().clone(), thing.requires_grad
        return lambda: _restore_tensor(thing, *saved)
    if isinstance(thing, _CONTAINERS):
        items = dict(thing) if isinstance(thing, dict) else list(thing)
        return lambda: _refill(thing, items)
    if isinstance(thing, _ARRAYS | _GENERATORS) and (content := _content(thing)):
        twin = copy.deepcopy(thing)
        return lambda: None if _content(thing) == content else _overwrite(thing, twin)
    before = {(id(s.holder), s.key): (s, s.read()) for s in slots_of(thing)}

    def undo() -> None:
        added = {(id(s.holder), s.key): (s, NOTHING) for s in slots_of(thing)}
        for slot, value in (added | before).values():
            if slot.read() is not value:
                slot.write(value)

    return undo


def _overwrite(live: Any, saved: Any) -> None:
    if isinstance(saved, _GENERATORS):
        live.__setstate__(saved.__getstate__())
    else:
        live[... if isinstance(live, np.ndarray) else slice(None)] = saved


def _restore_tensor(
    tensor: Tensor, memory: Tensor, content: Tensor, grad: bool
) -> None:
    if tensor.requires_grad != grad and tensor.is_leaf:
        tensor.requires_grad_(grad)
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized:
        return
    with torch.inference_mode(tensor.is_inference()):
        if not tensor.is_set_to(memory):
            tensor.data = memory
        if not torch.equal(memory, content):
            memory.copy_(content)


def _refill(live: Any, saved: Any) -> None:
    def identities(items: Any) -> list[int]:
        values = items.values() if isinstance(items, dict) else ()
        return [*map(id, items), *map(id, values)]

    if identities(live) != identities(saved):
        live.clear()
        (live.update if isinstance(live, dict | set) else live.extend)(saved)
