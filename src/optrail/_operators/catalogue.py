"""Every ATen overload as CSV, from the same facts as `optrail why`."""

import csv
import io
import sys
from pathlib import Path

from optrail._base import files, known_noise
from optrail._kernels import kernel_lists
from optrail._operators.facts import describe
from optrail._torch import schemas


def as_csv() -> str:
    lists = kernel_lists.available()
    rows = []
    for name in schemas.registered():
        if name.startswith("aten::"):
            facts = describe(name, lists)
            row = {
                "operator": name,
                "core_aten": facts.core,
                "composite": facts.composite,
                "decomposed": facts.decomposed,
                "out_variant": facts.out_variant or "",
                "portable": "built in"
                if "built in" in facts.lists
                else "portable" in facts.lists,
            }
            if any(kernels.name == "aten" for kernels in lists):
                row["aten_list"] = "aten" in facts.lists
            if facts.onnx is not None:
                row["onnx"] = facts.onnx
            rows.append(
                {
                    k: v if isinstance(v, str) else "yes" if v else "no"
                    for k, v in row.items()
                }
            )
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


if __name__ == "__main__":
    known_noise.filter_known_warnings()
    files.write_text(Path(sys.argv[1]), as_csv(), overwrite=True)
