"""Copies of a user's model, and putting back what a run has changed in the original."""

import contextlib
import copy
import functools
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from optrail._torch.provenance import is_users

_CONTAINERS = (list, tuple, set, deque, dict)
_ATOMS = (str, bytes, int, float, bool, type(None), types.ModuleType, type)


@functools.cache
def _is_users_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return name != "builtins" and (file is None or is_users(file))


def is_users_object(value: Any) -> bool:
    plain = isinstance(value, types.SimpleNamespace)
    return hasattr(value, "__dict__") and (
        plain or _is_users_module(type(value).__module__)
    )


def _parts(value: Any) -> Iterable[Any]:
    """What `copy.deepcopy` would copy along with a value."""
    if isinstance(value, _CONTAINERS):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, torch.jit.ScriptModule):
        return [*value.children(), *value.parameters(), *value.buffers()]
    if isinstance(value, nn.Module) or is_users_object(value):
        return list(vars(value).values())
    return ()


def _used_by_code(value: Any) -> Iterator[Any]:
    """What the user's functions refer to, which a copy shares with its original."""
    if isinstance(value, nn.Module):
        for owner in type(value).__mro__:
            if _is_users_module(owner.__module__):
                yield from vars(owner).values()
    elif isinstance(value, types.MethodType):
        yield value.__func__
    elif isinstance(value, types.BuiltinMethodType):
        yield value.__self__
    elif isinstance(value, types.FunctionType):
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # Not yet assigned.
                yield cell.cell_contents
        if is_users(value.__code__.co_filename):
            yield from (value.__defaults__, value.__kwdefaults__)
            yield from map(value.__globals__.get, _names(value.__code__))


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def reachable(roots: Iterable[Any], *, through_code: bool = False) -> dict[int, Any]:
    found: dict[int, Any] = {}
    waiting = list(roots)
    while waiting:
        value = waiting.pop()
        if not isinstance(value, _ATOMS) and id(value) not in found:
            found[id(value)] = value
            waiting += _parts(value)
            waiting += _used_by_code(value) if through_code else ()
    return found


def deep_copy(value: Any, replacements: Mapping[int, Any] | None = None) -> Any:
    """`copy.deepcopy`, also of computed tensors such as `weight_norm` keeps."""
    memo = dict(replacements or {})
    for key, part in reachable([value]).items():
        if isinstance(part, torch.Tensor) and not part.is_leaf:
            memo.setdefault(key, part.detach().clone())
    return copy.deepcopy(value, memo)


@contextlib.contextmanager
def _restored(values: Iterable[Any]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for value in values:
            if isinstance(value, torch.Tensor):
                saved = value.data, value.detach().clone(), value.requires_grad
                undo.callback(_restore_tensor, value, *saved)
            elif isinstance(value, _CONTAINERS):
                if not isinstance(value, tuple):
                    undo.callback(_refill, value, copy.copy(value))
            elif isinstance(value, torch.jit.ScriptModule):
                for name, buffer in value.named_buffers(recurse=False):
                    undo.callback(setattr, value, name, buffer)
                undo.callback(setattr, value, "training", value.training)
            elif isinstance(value, nn.Module) or is_users_object(value):
                undo.callback(_refill, vars(value), dict(vars(value)))
        yield


def _restore_tensor(
    tensor: torch.Tensor, memory: torch.Tensor, content: torch.Tensor, grad: bool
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
    """Another thread may be reading it, so one that did not change is left alone."""

    def identities(container: Any) -> list[int]:
        return [*map(id, container), *map(id, _parts(container))]

    if identities(live) != identities(saved):
        live.clear()
        (live.update if isinstance(live, dict | set) else live.extend)(saved)


@contextlib.contextmanager
def stand_ins(
    models: list[nn.Module], *, may_copy: bool = True
) -> Iterator[list[nn.Module]]:
    """Models to run and change freely; the originals end as they began.

    They are copies, unless a copy is impossible or would still call into the original,
    as through a lambda. Then they are the originals, which are restored afterwards.
    """
    owned = reachable(models)
    used = [shared for part in owned.values() for shared in _used_by_code(part)]
    outside = reachable(
        value
        for value in reachable(used, through_code=True).values()
        if isinstance(value, nn.Module | torch.Tensor)
    )
    entangled = any(
        isinstance(outside[key], nn.Module | torch.Tensor)
        for key in outside.keys() & owned.keys()
    )
    # A copy of a traced part no longer exports.
    compiled = any(isinstance(part, torch.jit.ScriptModule) for part in owned.values())
    copies = None
    if may_copy and not entangled and not compiled:
        with contextlib.suppress(Exception):
            copies = deep_copy(models)
    with _restored((outside if copies else outside | owned).values()):
        yield copies or models
