"""When a translation fails: whether the file is at fault, or this compiler."""

from typing import Any

from optrail._base.errors import InputError, summary
from optrail._pte.calls import KernelCall
from optrail._pte.dataflow import access
from optrail._pte.program import Instruction, Method, Value


def blame(method: Method, stage: str, error: Exception) -> InputError:
    """The reader checks a file's structure. PyTorch judges its calls, on shapes."""
    for index, call in enumerate(method.body.instructions):
        try:
            if call.target.startswith("aten::"):
                _try_on_shapes(method, call)
        except NotImplementedError:
            continue
        except Exception as fault:
            where = f"instruction {index} ({call.target})"
            return InputError(f"the .pte is damaged at {where}: {summary(fault)}")
    return InputError(
        f"optrail failed in {stage}, with {summary(error)}. PyTorch accepts each of "
        "the .pte's calls, so this is most likely a bug in optrail; please report it"
    )


def _try_on_shapes(method: Method, call: Instruction) -> None:
    import torch

    from optrail._torch import schemas

    def shaped(it: Any) -> Any:
        if isinstance(it, Value):
            return torch.empty(it.shape, dtype=getattr(torch, it.dtype), device="meta")
        return [shaped(each) for each in it] if isinstance(it, list) else it

    given, _, writes, _ = access(call, method)
    if not (operator := schemas.overload(schemas.functional(call.target) or "")):
        return
    formal = [a for a in operator._schema.arguments if not a.is_out]
    arguments = KernelCall(method, call)
    named = {a.name: shaped(arguments[n]) for n, a in enumerate(formal[: len(given)])}
    results = operator(**{k: v for k, v in named.items() if k != "dtype"})
    results = results if isinstance(results, list | tuple) else [results]
    for result, index in zip(results, writes, strict=True):
        value = method.body.values[index]
        if value.kind == "Tensor" and result.numel() != value.numel:
            raise ValueError(f"it gives {list(result.shape)}, not {list(value.shape)}")
