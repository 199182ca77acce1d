"""What `optrail fit` makes of common architectures, and how its time grows with size.

Prints the table of docs/fit.md, then the targets, and exits 1 if one is missed. The
figures are for a Cortex-M4: ExecuTorch's are estimates, and plain C's come from the
emulator. The times are those of whole processes on this machine.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from processes import Targets, side_by_side

import optrail

ARCHITECTURES = Path(__file__).with_name("architectures.py")
STREAM, INT8 = {"stream": True}, {"weights": "int8"}
#: A function of architectures.py, its label, options, and what plain C may take.
ROWS = [
    ("activity", "Two LSTM layers of 32, on 128 time steps of 9 channels", {}, {}),
    ("activity", "The two LSTM layers, streamed", STREAM, {"ram_bytes": 3072}),
    ("amplifier", "An LSTM of 12, streamed", STREAM, {"ram_bytes": 1536}),
    ("cell_amplifier", "The LSTM of 12, as a Python loop of 32 steps", {}, {}),
    ("attention", "A bidirectional LSTM of 32 with attention, on 100 steps", {}, {}),
    ("keywords", "Two convolutions and a GRU of 64, on 49 frames", {}, {}),
    ("voice", "Silero VAD's layers, on 576 audio samples", {}, {}),
    (
        "voice",
        "Silero VAD's layers in int8",
        INT8,
        {"flash_bytes": 384 * 1024, "ram_bytes": 32 * 1024, "cycles": 1_400_000},
    ),
]


def print_row(label: str, options: dict, fit: optrail.Fit) -> None:
    numbers = [
        None if options == INT8 and runtime != "c" else getattr(figures, name)
        for runtime, figures in sorted(fit.runtimes.items())
        for name in ("flash_bytes", "ram_bytes", "cycles")
    ]
    cells = ("" if number is None else f"{number:,}" for number in numbers)
    print(f"| {' | '.join([label, *cells])} |", flush=True)


def time_against_size(targets: Targets, rounds: int) -> None:
    """In float, the wide layer's weights are past the limit and are refused at once."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "optrail", "fit", "-o", folder, "--force"]
        for size, what, flags in (
            ("long", "10,000 steps against 100", []),
            ("long", "10,000 steps against 100", ["--runtime", "executorch"]),
            ("long", "10,000 steps against 100", ["--stream"]),
            ("wide", "hidden size 640 against 64", ["--weights", "int8"]),
        ):
            commands = {
                name: [*command, f"{ARCHITECTURES}:{name}", *flags]
                for name in (size, "usual")
            }
            times = side_by_side(commands, rounds).values()
            targets.ratio(f"`{' '.join(['fit', *flags])}` on {what}", *times, most=3)
        data = Path(folder, "data.npz")
        np.savez(data, motion=np.random.default_rng(0).standard_normal((1000, 128, 9)))
        command.append(f"{ARCHITECTURES}:activity")
        commands = {"with": [*command, "--data", data], "without": command}
        times = side_by_side(commands, rounds).values()
        targets.ratio("`fit` with 1,000 windows of data against none", *times, most=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="more scripts to fit")
    parser.add_argument("--compiler", choices=("gcc", "zig"), default="zig")
    parser.add_argument("--rounds", type=int, default=3, help="0 times nothing")
    given = parser.parse_args()

    print("| Model, built at `-O2` | C flash | C RAM | C cycles |", end=" ")
    print("ExecuTorch flash | ExecuTorch RAM | ExecuTorch cycles |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    rows = [(name, f"{ARCHITECTURES}:{name}", *rest) for name, *rest in ROWS]
    if given.folder:
        rows += [(p.stem, p, p.stem, {}, {}) for p in sorted(given.folder.glob("*.py"))]
    checks = []
    for name, target, label, options, limits in rows:
        fit = optrail.fit(target, runtime="c", compiler=given.compiler, **options)
        print_row(label, options, fit)
        limits = limits if options == INT8 else {**limits, "max_abs_error": 1e-4}
        checks += [(name, key, getattr(fit, key), most) for key, most in limits.items()]

    print(f"\nThe C was built by {fit.runtimes['c'].build}.\n")
    targets = Targets()
    for name, key, value, most in checks:
        result = f"{value:,}" if isinstance(value, int) else f"{value:.0e}"
        targets.row(f"`{name}` in C", key, result, f"at most {most:,}", value <= most)
    if given.rounds:
        time_against_size(targets, given.rounds)
    targets.finish()


if __name__ == "__main__":
    main()
