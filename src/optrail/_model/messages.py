"""Reading PyTorch's and ExecuTorch's errors, which have no structure but their text."""

import dataclasses
import re
import traceback
from collections.abc import Callable, Collection, Sequence

from torch import nn

from optrail._base import opnames
from optrail._base.errors import summary
from optrail._graph.records import Origin
from optrail._report.advice import finding
from optrail._report.records import Finding
from optrail._torch.provenance import origin_of_error

_PACKED = re.compile(r"pack_padded_sequence|pad_packed_sequence|PackedSequence")
_DATA_DEPENDENT = re.compile(r"data-dependent|GuardOnDataDependent", re.IGNORECASE)
_CONTAINER = re.compile(
    r"(?:serialization name for|TreeSpec of namedtuple class|Found) <class '(.+?)'>"
)
_LOG_NOISE = re.compile(
    r"cpuinfo|with type id|dtype: \d|\] (\d+,|\])\s*$|^\s+File |^Thread |^\s*$"
)
_QUANTIZED = re.compile(r"torch\.ao\.nn\.(intrinsic\.)?quantized")
_SPECIALISED = re.compile(r"specialized it to be a constant|inferred to be a constant")


def export_failure(error: Exception, model: nn.Module) -> Finding:
    text = "".join(traceback.format_exception(error))
    packs = any(
        isinstance(value, nn.utils.rnn.PackedSequence)
        for frame, _ in traceback.walk_tb(error.__traceback__)
        for value in frame.f_locals.values()
    )
    if packs or _PACKED.search(text):
        kind = "packed-sequence"
    elif any(_QUANTIZED.match(type(part).__module__) for part in model.modules()):
        kind = "eager-quantization"
    elif _SPECIALISED.search(text) and not _DATA_DEPENDENT.search(text):
        kind = "length-not-dynamic"
    else:
        return failure(error, "export")
    return finding(kind, origins=[origin_of_error(error)], message=summary(error))


def failure(error: Exception, stage: str) -> Finding:
    """A fault that more than one stage can meet, or else an unknown one."""
    text = "".join(traceback.format_exception(error))
    kind, fields = f"{stage}-failed", {}
    if _DATA_DEPENDENT.search(text):
        kind = "data-dependent"
    elif container := _CONTAINER.search(str(error)):
        kind, fields = "container-type", {"container": container[1]}
    elif "0 in strides is not supported" in text:
        kind = "input-layout"
    elif "Unsupported control flow operator: while_loop" in text:
        kind = "while-loop"
    found = finding(kind, (), [origin_of_error(error)], summary(error), **fields)
    return dataclasses.replace(found, stage=stage)


def not_core(error: Exception) -> tuple[str, str] | None:
    """The operator that `to_edge` refused, and the sentence that says so."""
    found = re.search(
        r"Operator torch\._ops\.(\S+) is not in Core ATen opset", str(error)
    )
    return (opnames.from_dotted(found[1]), found[0]) if found else None


def rejected_dtypes(error: Exception) -> dict[str, str]:
    """For each operator that Edge rejects, the dtypes that it was given."""
    found = re.findall(r"<EdgeOpOverload: (\S+)>: .* with args: (.*)", str(error))
    return {
        opnames.from_dotted(name): ", ".join(
            dict.fromkeys(re.findall(r"torch\.(\w+)", args))
        )
        for name, args in found
    }


def missing_out_variants(error: Exception) -> list[str]:
    found = re.match(r"Missing out variants: \{(.*)\}", str(error))
    return sorted(re.findall(r"'(.+?)'", found[1])) if found else []


def lost_dynamism(error: Exception) -> bool:
    return "shape_dynamism" in str(error)


def requires_grad(error: Exception) -> bool:
    return "requires grad is being used in an in-place operation" in str(error)


def runtime_message(failure: str, log: str) -> str:
    """The first lines of the runtime's log that say something, then its exception."""
    lines = [line.strip() for line in log.splitlines() if not _LOG_NOISE.search(line)]
    return "\n".join([*lines[:4], failure])


def runtime_failure(
    failure: str,
    log: str,
    operators: Collection[str],
    origins: Callable[[str], Sequence[Origin]],
) -> Finding:
    message = runtime_message(failure, log)
    if "Unsupported python type" in failure:
        return finding("not-run", reason="the Python runtime cannot pass such an input")
    if "should be contiguous" in failure:
        return finding("input-layout", message=message)
    by_key = {opnames.key(name): name for name in operators}
    named = [opnames.key(name) for name in opnames.readings(log)]
    # A kernel that aborts gives only its own short name.
    named += [f"aten::{name}" for name in re.findall(r"dtype \w+ for (\S+)", log)]
    culprits = [by_key[name] for name in named if name in by_key][:1]
    where = origins(culprits[0]) if culprits else ()
    if culprits and (dtype := re.search(r"Unhandled dtype (\w+)", log)):
        return finding("kernel-dtype", culprits, where, message, dtype=dtype[1])
    if culprits and re.search(r"Check failed.*dim[ _]order", log):
        return finding("kernel-layout", culprits, where, message)
    what = f"stopped in `{culprits[0]}`" if culprits else "could not run the model"
    return finding("execute-failed", culprits, where, message, what=what)
