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

_WORDS: dict[object, str] = {True: "yes", False: "no", None: ""}


def _row(name: str, searched: Sequence[KernelList], verdict: Verdict) -> dict[str, str]:
    facts, found = describe(name, searched), verdict.summary()
    built_in = "built in" in facts.lists
    row = {
        "operator": name,
        "core_aten": facts.core,
        "composite": facts.composite,
        "decomposed": facts.decomposed,
        "out_variant": facts.out_variant,
        "portable": "built in" if built_in else "portable" in facts.lists,
    }
    if any(kernels.name == "aten" for kernels in searched):
        row["aten_list"] = "aten" in facts.lists
    if facts.onnx is not None:
        row["onnx"] = facts.onnx
    row |= {
        "runs": "not known" if verdict.runs is None else verdict.runs,
        "becomes": " ".join(verdict.becomes),
        "blocked_at": found["blocked_at"],
        "culprits": " ".join(found["culprits"]),
        "sample": found["sample"],
        "exception": verdict.exceptions[0].call if verdict.exceptions else "",
    }
    return {key: v if isinstance(v, str) else _WORDS[v] for key, v in row.items()}


def write_csv(file: TextIO) -> None:
    searched, verdicts = kernel_lists.available(), Verdicts(store.swept())
    names = [name for name in schemas.registered() if name.startswith("aten::")]
    rows = [_row(name, searched, verdicts.of(name)) for name in names]
    writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


if __name__ == "__main__":
    noise.filter_known_warnings()
    write_csv(sys.stdout)
