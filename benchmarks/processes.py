"""Timing whole processes, and reporting ratios against their targets."""

import os
import platform
import statistics
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import Any

Command = Sequence[Any]


def seconds(command: Command, **options: Any) -> float:
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        code = subprocess.run(command, stdout=log, stderr=log, **options).returncode
        elapsed = time.perf_counter() - start
        log.seek(0)
        if code:
            raise SystemExit(f"{command} failed:\n{log.read()[-3000:]}")
    return elapsed


def side_by_side(commands: Mapping[str, Command], rounds: int) -> dict[str, float]:
    """The median time of each. They take turns, so that drift affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            times[name].append(seconds(command))
    return {name: statistics.median(values) for name, values in times.items()}


class Targets:
    """Prints a Markdown table row by row; `finish` exits 1 if a target was missed."""

    def __init__(self) -> None:
        self.missed = False
        print(f"{platform.machine()}, {os.cpu_count()} cores\n")
        print("| What | Measured | Result | Target |\n|---|---|--:|---|", flush=True)

    def row(
        self, what: str, measured: str, result: str, target: str, met: bool
    ) -> None:
        self.missed |= not met
        print(
            f"| {what} | {measured} | {result} | {target}{'' if met else ': MISSED'} |",
            flush=True,
        )

    def ratio(
        self, what: str, top: float, bottom: float, *, most: float = 0, least: float = 0
    ) -> None:
        ratio = top / bottom
        target = f"at most {most:g}×" if most else f"at least {least:g}×"
        met = ratio <= most if most else ratio >= least
        self.row(what, f"{top:.2f} s, {bottom:.2f} s", f"{ratio:.3g}×", target, met)

    def finish(self) -> None:
        raise SystemExit(self.missed)
