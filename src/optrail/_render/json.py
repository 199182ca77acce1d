"""Results as JSON. Keys are a promise: add them, but never rename or remove one."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from optrail import _versions
from optrail._budget import Budget
from optrail._records import Report, Stage

if TYPE_CHECKING:
    from optrail._why import Explanation

FORMAT = 1


def _dump(body: dict[str, Any]) -> str:
    versions = {name: _versions.installed(name) for name in _versions.TRIED}
    return json.dumps({"format": FORMAT, **body, "versions": versions}, indent=2)


def _pick(record: object, names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names.split()}


def _stage(stage: Stage) -> dict[str, Any]:
    counts = stage.counts
    return {
        "name": stage.name,
        "calls": len(stage.calls),
        "operators": [
            {
                "name": name,
                "calls": counts[name],
                "origins": list(map(asdict, stage.origins(name))),
            }
            for name in stage.operators
        ],
        "delegates": [
            {
                "backend": delegate.backend,
                "operators": None
                if delegate.calls is None
                else Stage("", delegate.calls).operators,
            }
            for delegate in stage.delegates
        ],
    }


def report_json(report: Report) -> str:
    error = report.max_abs_error
    return _dump(
        _pick(report, "target blocked_at culprits operators missing")
        | {
            "max_abs_error": error
            if error is not None and math.isfinite(error)
            else None
        }
        | {"findings": list(map(asdict, report.findings))}
        | {"stages": list(map(_stage, report.stages))}
        | _pick(report, "kernels kernel_lists methods pte_bytes")
    )


def why_json(answers: "Sequence[Explanation]") -> str:
    return _dump(
        {
            "operators": [
                _pick(answer, "query found core suggestions kernel_lists")
                | {"overloads": list(map(asdict, answer.overloads))}
                for answer in answers
            ]
        }
    )


def budget_json(budget: Budget) -> str:
    return _dump(
        _pick(budget, "pte_bytes weight_bytes program_bytes planned_bytes")
        | _pick(budget, "method_allocator_bytes temp_bytes pool_bytes registry_bytes")
        | _pick(budget, "ram_bytes ram flash fits")
        | {"methods": list(map(asdict, budget.methods))}
        | {"caveats": list(map(asdict, budget.caveats))}
    )
