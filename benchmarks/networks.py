"""Whole networks in plain C, beside the times that others measured on a board.

Prints the table of docs/measurements.md. Our figures are estimated, on the emulator,
with GCC. The weights are random, so only the networks' shapes are MLPerf Tiny's.
"""

from pathlib import Path

import optrail
from optrail._target.timing import duration

ARCHITECTURES = Path(__file__).with_name("architectures.py")
#: The NUCLEO-L4R5ZI, with its flash in one bank as ST ran it.
BOARD = {"mhz": 120, "wait_states": 5, "flash_width": 128}
#: A function of architectures.py, its label, and the calls a second on that board by
#: X-CUBE-AI (MLPerf Tiny 1.2) and by Plumerai (1.1).
NETWORKS = [
    ("spotter", "Keyword spotter", 23.155, 20.929),
    ("anomaly_detector", "Anomaly detector", 190.086, 246.814),
]


def main() -> None:
    print("| int8, `-O2` | optrail, estimated cycles | optrail, estimated", end=" ")
    print("| X-CUBE-AI 9.0, measured | Plumerai 2023.05, measured |")
    print("|---|--:|--:|--:|--:|")
    for name, label, *rates in NETWORKS:
        target = f"{ARCHITECTURES}:{name}"
        fit = optrail.fit(target, runtime="c", weights="int8", compiler="gcc", **BOARD)
        times = [duration(fit.timing.seconds), *(duration(1 / rate) for rate in rates)]
        print(f"| {label} | {fit.cycles:,} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
