"""`optrail inspect` against upstream's own tools, as whole processes."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from processes import Targets, seconds, side_by_side

OPTRAIL = Path(sys.executable).with_name("optrail")
LSTM = """
import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(1, 3, batch_first=True)
    def forward(self, x):
        return self.lstm(x)[0]
def build():
    return Model().eval(), (torch.randn(1, {steps}, 1),)
"""
LARGE = """
import torch
def build():
    return torch.nn.Linear(5120, 10240), (torch.ones(1, 5120),)
"""
BARE = """
if __name__ == "__main__":
    from executorch.exir import to_edge
    pte = to_edge(torch.export.export(*build())).to_executorch().buffer
    open(__file__[:-2] + "pte", "wb").write(pte)
"""
DESERIALIZE = """
import sys
from executorch.exir._serialize._program import deserialize_pte_binary
deserialize_pte_binary(open(sys.argv[1], "rb").read())
"""
PEAK_KB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def script(path: Path, source: str) -> Path:
    """One file serves both sides: optrail calls build(), and Python lowers it."""
    path.write_text(source + BARE)
    return path


def lowered(path: Path, source: str) -> Path:
    seconds([sys.executable, script(path, source)])
    return path.with_suffix(".pte")


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pte", type=Path, help="default: the LSTM at 100 steps")
    pte = parser.parse_args().pte or lowered(folder / "long.py", LSTM.format(steps=100))

    targets = Targets()
    oplist = ["-m", "executorch.codegen.tools.gen_oplist", f"--model_file_path={pte}"]
    inspect = {"optrail": [OPTRAIL, "inspect", pte]}
    # Runs this short are noisy, so the median needs many.
    times = side_by_side(
        inspect
        | {"oplist": [sys.executable, *oplist, f"--output_path={folder}/ops.yaml"]},
        rounds=31,
    )
    targets.ratio(
        "100-step `.pte`: optrail over `gen_oplist`",
        times["optrail"],
        times["oplist"],
        most=1.5,
    )
    times = side_by_side(
        inspect | {"deserialize": [sys.executable, "-c", DESERIALIZE, pte]}, rounds=7
    )
    targets.ratio(
        "100-step `.pte`: `deserialize_pte_binary` over optrail",
        times["deserialize"],
        times["optrail"],
        least=15,
    )

    large = lowered(folder / "large.py", LARGE)
    peak = (
        int(
            subprocess.check_output(
                [sys.executable, "-c", PEAK_KB, OPTRAIL, "inspect", large]
            )
        )
        / 1024
    )
    size = f"{large.stat().st_size >> 20} MB file"
    targets.row("Peak memory", size, f"{peak:.0f} MB", "under 100 MB", peak < 100)

    for steps in (5, 50):
        model = script(folder / f"steps{steps}.py", LSTM.format(steps=steps))
        times = side_by_side(
            {"optrail": [OPTRAIL, "inspect", model], "bare": [sys.executable, model]},
            rounds=3,
        )
        what = f"Model, {steps} steps: optrail over a bare lowering script"
        targets.ratio(what, times["optrail"], times["bare"], most=1.3)
    targets.finish()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
