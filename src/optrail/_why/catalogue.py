"""Every ATen overload as CSV, from the same facts and trials as `optrail why`."""

import csv
import sys
from collections.abc import Sequence
from typing import TextIO

from optrail._base import noise
from optrail._kernels import kernel_lists
from optrail._kernels.kernel_lists import KernelList
from optrail._torch import schemas
from optrail._why import store
from optrail._why.facts import describe
from optrail._why.verdicts import Verdict, Verdicts


def _yes_or_no(fact: bool) -> str:
    return "yes" if fact else "no"


def _row(name: str, searched: Sequence[KernelList], verdict: Verdict) -> dict[str, str]:
    """One overload's cells, by column. A column that cannot be known is left out."""
    facts = describe(name, searched)
    row = {
        "operator": name,
        "core_aten": _yes_or_no(facts.core),
        "composite": _yes_or_no(facts.composite),
        "decomposed": _yes_or_no(facts.decomposed),
        "out_variant": facts.out_variant or "",
    }
    if "built in" in facts.lists:
        row["portable"] = "built in"
    else:
        row["portable"] = _yes_or_no("portable" in facts.lists)
    if any(kernels.name == "aten" for kernels in searched):
        row["aten_list"] = _yes_or_no("aten" in facts.lists)
    if facts.onnx is not None:
        row["onnx"] = _yes_or_no(facts.onnx)
    return row | {
        "runs": "not known" if verdict.runs is None else _yes_or_no(verdict.runs),
        "becomes": " ".join(verdict.becomes),
        "blocked_at": verdict.blocked_at or "",
        "culprits": " ".join(verdict.culprits),
        "sample": verdict.sample or "",
        "exception": verdict.exceptions[0].call if verdict.exceptions else "",
    }


def write_csv(file: TextIO) -> None:
    """Write a row for every registered ATen overload."""
    searched = kernel_lists.available()
    verdicts = Verdicts(store.swept())
    names = [name for name in schemas.registered() if name.startswith("aten::")]
    rows = [_row(name, searched, verdicts.of(name)) for name in names]
    writer = csv.DictWriter(file, fieldnames=list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


if __name__ == "__main__":
    noise.filter_known_warnings()
    write_csv(sys.stdout)
