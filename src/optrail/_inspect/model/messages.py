"""Upstream's errors to findings, by the table in `findings/rules.py`."""

import re
import traceback
from collections.abc import Iterator
from dataclasses import is_dataclass, replace
from typing import NamedTuple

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

#: Lines of the runtime's log that say nothing about a failure.
_LOG_NOISE = re.compile(
    r"cpuinfo|with type id|dtype: \d|\] (\d+,|\])\s*$|^\s+File |^Thread |^\s*$"
)
#: Tracing errors quote the user's code under a line like a traceback's.
_QUOTED_CODE = re.compile(r'^\s*File ".*(\n[ \t]+.*)*', re.MULTILINE)
_FAILING_OPERATOR = re.compile(r"While executing .*target=torch\.ops\.([\w.]+)")
#: The first sentence of each item in export's list of violated constraints.
_SIZE_CONDITION = re.compile(
    r"^ *- ((?:Not all|You marked|Received).*?)(?:\. |\.?$)", re.MULTILINE
)
_SUGGESTED_FIXES = re.compile(r"^Suggested fixes:(\n .*)+", re.MULTILINE)
_RUNTIME_KINDS = ("input-layout", "kernel-dtype", "kernel-layout")
_MOST_CONDITIONS = 2
_MOST_LOG_LINES = 4


class NotCoreRefusal(NamedTuple):
    operator: str
    #: Upstream's sentence that names it.
    sentence: str


def _with_its_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, then the error that led to it, and so on."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _is_raised_by_user(stack: traceback.StackSummary) -> bool:
    """Whether a traceback ends at a `raise` statement in the user's own code."""
    if not stack:
        return False
    innermost = stack[-1]
    return (innermost.line or "").startswith("raise ") and is_users(innermost.filename)


def _evidence(error: BaseException) -> Evidence:
    """Collect what the rules may look at, leaving out all that the user wrote."""
    texts: list[str] = []
    class_names: list[str] = []
    frames: list[str] = []
    for cause in _with_its_causes(error):
        stack = traceback.extract_tb(cause.__traceback__)
        if _is_raised_by_user(stack):
            continue  # The model's own words prove nothing.
        texts.append(_QUOTED_CODE.sub("", str(cause)))
        class_names += [base.__name__ for base in type(cause).__mro__]
        frames += [
            f'File "{frame.filename}", line {frame.lineno}, in {frame.name}'
            for frame in stack
            if not is_users(frame.filename)
        ]
    return Evidence("\n".join(texts), tuple(class_names), "\n".join(frames))


def kind_of(error: BaseException, stage: str) -> str:
    """The kind of the first rule that matches, or the stage's catch-all kind."""
    return next(kinds_of(_evidence(error)), f"{stage}-failed")


def finding_for(error: Exception, stage: str, entry: Entry | None = None) -> Finding:
    """The finding for an error, as far as the error itself tells."""
    kind = kind_of(error, stage)
    fields = {}
    if entry and (scripted := _scripted_part(error, entry)):
        kind = "scripted-part"
        fields = {"parts": scripted}
    elif kind == "container-type":
        kind, fields = _container_kind_and_fields(error, entry)
    origin = origin_of_error(error)
    if failing := _FAILING_OPERATOR.search(str(error)):
        operator = opnames.from_dotted(failing[1])
        origin = replace(origin or Origin(), operator=operator)
    found = finding(kind, origins=[origin], message=_shortened(error), **fields)
    return replace(found, stage=stage, severity="error")


def _shortened(error: Exception) -> str:
    """The first line; for a dynamic size also its conditions and torch's suggestion."""
    lines = [summary(error)]
    lines += _SIZE_CONDITION.findall(str(error))[:_MOST_CONDITIONS]
    if suggested := _SUGGESTED_FIXES.search(str(error)):
        lines.append(suggested[0])
    return "\n".join(lines)


def _scripted_part(error: Exception, entry: Entry) -> str:
    """The name of the TorchScript module inside which export failed, if it did."""
    innermost = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        owner = frame.f_locals.get("self")
        if isinstance(owner, torch.jit.ScriptModule):
            innermost = owner
    if innermost is None:
        return ""
    # It belongs to a copy of the model, so it is known by its class's name.
    class_name = innermost.original_name
    for path, module in entry.model.named_modules():
        if path and getattr(module, "original_name", "") == class_name:
            return f"`{path} ({class_name})`"
    return f"`{class_name}`"


def _container_kind_and_fields(
    error: Exception, entry: Entry | None
) -> tuple[str, dict[str, str]]:
    """Tell a dataclass, which can be registered, from any other unsupported class."""
    named = re.search(r"<class '(.+?)'>", str(error))
    if not named:
        return "container-type", {}
    class_repr, class_path = named[0], named[1]
    culprit = _dataclass_with_repr(class_repr)
    if culprit is None:
        return "container-type", {"container": f"`{class_path}`"}
    inputs = reachable(entry.leaves if entry else ())
    others = {type(value).__name__ for value in inputs if is_dataclass(type(value))}
    others.discard(culprit.__name__)
    also = f" Also register {code_list(sorted(others))}." if others else ""
    return "unregistered-class", {"name": culprit.__name__, "also": also}


def _dataclass_with_repr(class_repr: str) -> type | None:
    """Search every class of the process, since one that is local cannot be imported."""
    waiting: list[type] = [object]
    while waiting:
        candidate = waiting.pop()
        if "__dataclass_fields__" in vars(candidate) and repr(candidate) == class_repr:
            return candidate
        waiting += type.__subclasses__(candidate)
    return None


def not_core(error: Exception) -> NotCoreRefusal | None:
    """The operator that `to_edge` refused as outside Core ATen, if it did."""
    found = re.search(
        r"Operator torch\._ops\.(\S+) is not in Core ATen opset", str(error)
    )
    if not found:
        return None
    return NotCoreRefusal(operator=opnames.from_dotted(found[1]), sentence=found[0])


def rejected_dtypes(error: Exception) -> dict[str, str]:
    """For each operator that Edge rejects, the dtypes that it was given."""
    calls = re.findall(r"<EdgeOpOverload: (\S+)>: .* with args: (.*)", str(error))
    rejected = {}
    for name, arguments in calls:
        dtypes = dict.fromkeys(re.findall(r"torch\.(\w+)", arguments))
        rejected[opnames.from_dotted(name)] = ", ".join(dtypes)
    return rejected


def missing_out_variants(error: Exception) -> list[str]:
    """The operators that `to_executorch` found no out variant for."""
    found = re.match(r"Missing out variants: \{(.*)\}", str(error))
    return sorted(re.findall(r"'(.+?)'", found[1])) if found else []


def runtime_failure(failure: str, log: str, pte_stage: Stage) -> Finding:
    """The finding for a run of the .pte that failed, from its error and its log."""
    if "Unsupported python type" in failure:
        return finding("not-run", reason="the Python runtime cannot pass such an input")
    lines = [line.strip() for line in log.splitlines() if not _LOG_NOISE.search(line)]
    message = "\n".join([*lines[:_MOST_LOG_LINES], failure])
    matching_kinds = kinds_of(Evidence(f"{log}\n{failure}"))
    kind = next((kind for kind in matching_kinds if kind in _RUNTIME_KINDS), None)
    if kind == "input-layout":
        return finding(kind, message=message)
    culprit = _operator_named_in(log, pte_stage)
    if culprit is None:
        stopped = "could not run the model"
        return finding("execute-failed", message=message, stopped=stopped)
    origins = pte_stage.origins(culprit)
    if kind is None:
        stopped = f"stopped in `{culprit}`"
        return finding("execute-failed", [culprit], origins, message, stopped=stopped)
    if unhandled := re.search(r"Unhandled dtype (\w+)", f"{log}\n{failure}"):
        return finding(kind, [culprit], origins, message, dtype=unhandled[1])
    return finding(kind, [culprit], origins, message)


def _operator_named_in(log: str, pte_stage: Stage) -> str | None:
    """The first operator of the .pte that the runtime's log mentions."""
    in_file = {opnames.key(name): name for name in pte_stage.operators}
    mentioned = [opnames.key(name) for name in opnames.readings(log)]
    # A kernel that aborts gives only its own short name.
    mentioned += [f"aten::{name}" for name in re.findall(r"dtype \w+ for (\S+)", log)]
    return next((in_file[name] for name in mentioned if name in in_file), None)
