"""Upstream's errors to findings, by the table in `findings/rules.py`."""

import re
import traceback
from collections.abc import Iterator
from dataclasses import is_dataclass, replace

import torch

from optrail._base import opnames
from optrail._base.errors import summary
from optrail._display.values import code_list
from optrail._graph.stages import Origin, Stage
from optrail._inspect.findings.finding import Finding, finding
from optrail._inspect.findings.rules import Evidence, kinds_of
from optrail._torch.heap import reachable
from optrail._torch.job import Entry
from optrail._torch.provenance import is_users, origin_of_error

_LOG_NOISE = re.compile(
    r"cpuinfo|with type id|dtype: \d|\] (\d+,|\])\s*$|^\s+File |^Thread |^\s*$"
)
#: Tracing errors quote the user's code under a line like a traceback's.
_QUOTED_CODE = re.compile(r'^\s*File ".*(\n[ \t]+.*)*', re.MULTILINE)
_RUNTIME_KINDS = ("input-layout", "kernel-dtype", "kernel-layout")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def evidence(error: BaseException) -> Evidence:
    texts: list[str] = []
    types: list[str] = []
    frames: list[str] = []
    for link in _chain(error):
        stack = traceback.extract_tb(link.__traceback__)
        raised = stack and (stack[-1].line or "").startswith("raise ")
        if raised and is_users(stack[-1].filename):
            continue  # The model's own words prove nothing.
        texts.append(_QUOTED_CODE.sub("", str(link)))
        types += (kind.__name__ for kind in type(link).__mro__)
        frames += (
            f'File "{frame.filename}", line {frame.lineno}, in {frame.name}'
            for frame in stack
            if not is_users(frame.filename)
        )
    return Evidence("\n".join(texts), tuple(types), "\n".join(frames))


def kind_of(error: BaseException, stage: str) -> str:
    return next(kinds_of(evidence(error)), f"{stage}-failed")


def failure(error: Exception, stage: str, entry: Entry | None = None) -> Finding:
    """The finding for an error, as far as the error itself tells."""
    kind, fields = kind_of(error, stage), {}
    if entry and (scripted := _scripted_part(error, entry)):
        kind, fields = "scripted-part", {"parts": scripted}
    elif kind == "container-type":
        kind, fields = _container(error, entry)
    origin = origin_of_error(error)
    if node := re.search(r"While executing .*target=torch\.ops\.([\w.]+)", str(error)):
        operator = opnames.from_dotted(node[1])
        origin = replace(origin or Origin(), operator=operator)
    found = finding(kind, (), [origin], _message(error), **fields)
    return replace(found, stage=stage, severity="error")


def _message(error: Exception) -> str:
    """The first line; for a dynamic size also its conditions and torch's suggestion."""
    conditions = re.findall(
        r"^ *- ((?:Not all|You marked|Received).*?)(?:\. |\.?$)", str(error), re.M
    )
    suggested = re.search(r"^Suggested fixes:(\n .*)+", str(error), re.M)
    lines = [summary(error), *conditions[:2]]
    return "\n".join([*lines, suggested[0]] if suggested else lines)


def _scripted_part(error: Exception, entry: Entry) -> str:
    """The name of the TorchScript module inside which export failed, if it did."""
    inside = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if isinstance(owner := frame.f_locals.get("self"), torch.jit.ScriptModule):
            inside = owner
    if inside is None:
        return ""
    # It belongs to a copy of the model, so it is known by its class's name.
    name = inside.original_name
    parts = entry.model.named_modules()
    path = next((p for p, m in parts if getattr(m, "original_name", "") == name), "")
    return f"`{path} ({name})`" if path else f"`{name}`"


def _container(error: Exception, entry: Entry | None) -> tuple[str, dict[str, str]]:
    named = re.search(r"<class '(.+?)'>", str(error))
    if not named:
        return "container-type", {}
    culprit = next((c for c in _dataclasses() if repr(c) == named[0]), None)
    if culprit is None:
        return "container-type", {"container": f"`{named[1]}`"}
    inputs = reachable(entry.leaves if entry else ())
    others = {type(v).__name__ for v in inputs if is_dataclass(v)}
    others -= {culprit.__name__}
    also = f" Do the same for {code_list(sorted(others))}." if others else ""
    return "unregistered-class", {"name": culprit.__name__, "also": also}


def _dataclasses() -> Iterator[type]:
    """The error gives only the name of a class, which may be local to a function."""
    waiting: list[type] = [object]
    while waiting:
        waiting += type.__subclasses__(kind := waiting.pop())
        if "__dataclass_fields__" in vars(kind):
            yield kind


def not_core(error: Exception) -> tuple[str, str] | None:
    """The operator that `to_edge` refused, and the sentence that says so."""
    found = re.search(
        r"Operator torch\._ops\.(\S+) is not in Core ATen opset", str(error)
    )
    return (opnames.from_dotted(found[1]), found[0]) if found else None


def rejected_dtypes(error: Exception) -> dict[str, str]:
    """For each operator that Edge rejects, the dtypes that it was given."""
    found = re.findall(r"<EdgeOpOverload: (\S+)>: .* with args: (.*)", str(error))
    dtypes = {name: re.findall(r"torch\.(\w+)", args) for name, args in found}
    return {opnames.from_dotted(n): ", ".join(dict.fromkeys(dtypes[n])) for n in dtypes}


def missing_out_variants(error: Exception) -> list[str]:
    found = re.match(r"Missing out variants: \{(.*)\}", str(error))
    return sorted(re.findall(r"'(.+?)'", found[1])) if found else []


def runtime_failure(failure: str, log: str, final: Stage) -> Finding:
    lines = [line.strip() for line in log.splitlines() if not _LOG_NOISE.search(line)]
    message = "\n".join([*lines[:4], failure])
    if "Unsupported python type" in failure:
        return finding("not-run", reason="the Python runtime cannot pass such an input")
    kinds = kinds_of(Evidence(f"{log}\n{failure}"))
    kind = next((kind for kind in kinds if kind in _RUNTIME_KINDS), "")
    if kind == "input-layout":
        return finding(kind, message=message)
    by_key = {opnames.key(name): name for name in final.operators}
    named = [opnames.key(name) for name in opnames.readings(log)]
    # A kernel that aborts gives only its own short name.
    named += [f"aten::{name}" for name in re.findall(r"dtype \w+ for (\S+)", log)]
    culprits = [by_key[name] for name in named if name in by_key][:1]
    where = final.origins(culprits[0]) if culprits else ()
    if culprits and kind:
        dtype = re.search(r"Unhandled dtype (\w+)", log)
        return finding(kind, culprits, where, message, dtype=dtype and dtype[1])
    stopped = f"stopped in `{culprits[0]}`" if culprits else "could not run the model"
    return finding("execute-failed", culprits, where, message, stopped=stopped)
