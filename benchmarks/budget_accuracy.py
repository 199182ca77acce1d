"""Hold `optrail budget` against what an emulated Cortex-M4 measured.

Each folder holds .pte files and a measured.json, which maps a file's name to
{"code_bytes": {"Os": n, "O2": n}, "instructions": {"Os": n, "O2": n}}. Either key may
be missing, and "cpu_instructions" is read as the instructions at -Os. Nothing is timed,
so the result is the same on any machine. It exits with 1 if an estimate is too far off.
"""

import argparse
import json
import sys
from pathlib import Path

import optrail

TARGETS = {"code_bytes": 0.10, "instructions": 0.25}
COLUMNS = [(figure, level) for figure in TARGETS for level in ("Os", "O2")]


def errors(path, measured):
    """The relative error of each estimate that has a measurement."""
    if "cpu_instructions" in measured:
        measured = {"instructions": {"Os": measured["cpu_instructions"]}} | measured
    budget = optrail.budget(path)
    return {
        (figure, level): getattr(budget, figure)[level] / measured[figure][level] - 1
        for figure, level in COLUMNS
        if level in measured.get(figure, ())
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    print(f"{'File':24}", *(f"{f'{f[:4]} -{level}':>9}" for f, level in COLUMNS))
    missed = []
    for folder in parser.parse_args().folders:
        files = json.loads((folder / "measured.json").read_text())
        for name, measured in files.items():
            found = errors(folder / f"{name}.pte", measured)
            cells = (f"{found[c]:+9.1%}" if c in found else " " * 9 for c in COLUMNS)
            print(f"{name:24}", *cells)
            if any(abs(error) > TARGETS[c[0]] for c, error in found.items()):
                missed.append(name)
    if "torch" in sys.modules:
        sys.exit("The budget imported torch.")
    if missed:
        sys.exit(f"Beyond 10% on code or 25% on instructions: {', '.join(missed)}")
    print("All are within 10% on code and 25% on instructions, without torch.")


if __name__ == "__main__":
    main()
