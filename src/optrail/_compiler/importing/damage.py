"""When a translation fails: whether the file is at fault, or this compiler."""

from typing import Any

from optrail._base.errors import InputError, summary
from optrail._compiler.errors import CompilerBug
from optrail._pte.calls import KernelCall
from optrail._pte.dataflow import access
from optrail._pte.program import Instruction, Method, Value


def blame(method: Method, stage: str, error: Exception) -> InputError | CompilerBug:
    """What to raise for an ``error`` that the back end did not expect.

    The reader has checked the file's structure. Here PyTorch judges each of its calls,
    on tensors that have only a shape and a type.
    """
    for number, call in enumerate(method.body.instructions):
        if not call.target.startswith("aten::"):
            continue
        try:
            _try_on_shapes(method, call)
        except NotImplementedError:  # PyTorch needs real data for this operator.
            continue
        except Exception as fault:
            where = f"instruction {number} ({call.target})"
            return InputError(f"the .pte is damaged at {where}: {summary(fault)}")
    return CompilerBug(
        f"optrail failed in {stage}, with {summary(error)}. PyTorch accepts each of "
        "the .pte's calls, so this is most likely a bug in optrail; please report it"
    )


def _try_on_shapes(method: Method, call: Instruction) -> None:
    """Raise if PyTorch refuses the call, or gives other results than the file plans."""
    import torch

    from optrail._torch import schemas

    def without_data(argument: Any) -> Any:
        if isinstance(argument, Value):
            dtype = getattr(torch, argument.dtype)
            return torch.empty(argument.shape, dtype=dtype, device="meta")
        if isinstance(argument, list):
            return [without_data(each) for each in argument]
        return argument

    operator = schemas.overload(schemas.functional(call.target) or "")
    if operator is None:
        return
    uses, arguments = access(call, method), KernelCall(method, call)
    names = [each.name for each in operator._schema.arguments if not each.is_out]
    keywords = {
        name: without_data(arguments[position])
        for position, name in enumerate(names[: len(uses.given)])
        if name != "dtype"  # The file has a number in its place.
    }
    results = operator(**keywords)
    if not isinstance(results, list | tuple):
        results = [results]
    for result, index in zip(results, uses.writes, strict=True):
        value = method.body.values[index]
        # A batch norm's further results are planned empty.
        if value.kind == "Tensor" and value.numel not in (0, result.numel()):
            raise ValueError(f"it gives {list(result.shape)}, not {list(value.shape)}")
