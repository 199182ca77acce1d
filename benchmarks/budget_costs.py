"""Fit ExecuTorch's cost tables to the counts that were measured.

budget_calls.csv has a row for each measured kernel call: how often each of the kernel's
loops ran, and what the call took at each level, counted as for plain C. That is its
instructions, its estimated cycles, and its misses (weights aside) on the chip's narrow
flash and on its wide one. Calls with the same loops share a row, which has their mean.
budget_images.csv has the code of ten linked firmwares, and their operators.
docs/measurements.md has the method. This prints how well the tables explain the counts,
and with --write saves them in the package.
"""

import argparse
import csv
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

from optrail._executorch import instructions, measured, work
from optrail._executorch.measured import LEVELS
from optrail._target.costs import Cost

COLUMNS = [f"{figure}_{level}" for level in LEVELS for figure in Cost._fields]
#: How firmly a cost is held to its family's, where the kernel's own calls say little.
PRIOR = 0.02


def rows(name):
    with Path(__file__).with_name(name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def measured_calls(column):
    """A kernel, its loops' iterations and its count in this column, for each call."""
    for row in rows("budget_calls.csv"):
        pairs = (loop.split("=") for loop in row["loops"].split())
        yield row["kernel"], {n: int(c) for n, c in pairs}, int(row[column])


def solve(calls, family=None):
    """The costs with the least squared relative error, none of them negative."""
    names = list(family or dict.fromkeys(n for _, loops, _ in calls for n in loops))
    shares = [[loops.get(n, 0) / count for n in names] for _, loops, count in calls]
    wanted = np.ones(len(calls))
    costs = nnls(shares, wanted, maxiter=1000)[0]
    if family:
        usual = np.array(list(family.values()))
        pull = PRIOR / np.maximum(np.maximum(usual, costs), 1)
        both = np.vstack([shares, np.diag(pull)]), [*wanted, *(pull * usual)]
        costs = nnls(*both, maxiter=1000)[0]
    return dict(zip(names, costs.tolist(), strict=True))


def fit(calls):
    families = defaultdict(lambda: defaultdict(list))
    for call in calls:
        families[work.FAMILY.get(call[0], call[0])][call[0]].append(call)
    costs = {}
    for kernels in families.values():
        family = solve([call for calls in kernels.values() for call in calls])
        costs |= {kernel: solve(calls, family) for kernel, calls in kernels.items()}
    return costs


def instruction_costs():
    """For each kernel and loop that costs anything, a figure for each column."""
    fits, table = [fit(measured_calls(column)) for column in COLUMNS], defaultdict(dict)
    for kernel, loops in sorted(fits[0].items()):
        for loop in loops:
            if any(costs := [round(each[kernel][loop], 2) for each in fits]):
                table[kernel][loop] = costs
    return table


def counted_twice(level):
    """The most that a kernel's own size may be cut by, with no image underestimated."""
    cuts = []
    for image in rows("budget_images.csv"):
        operators = image["operators"].split()
        excess = measured.code_bytes(operators, level, 0) - int(image[level])
        cuts.append(excess // len(operators))
    return min(cuts)


def errors(table, column):
    """The relative error of the table on each measured call."""
    index = COLUMNS.index(column)
    return [
        sum(n * table[kernel][k][index] for k, n in loops.items() if k in table[kernel])
        / count
        - 1
        for kernel, loops, count in measured_calls(column)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    table = instruction_costs()
    if parser.parse_args().write:
        lines = (
            f'"{k}":{json.dumps(v, separators=(",", ":"))}' for k, v in table.items()
        )
        path = Path(instructions.__file__).with_name("instruction_costs.json")
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for column in COLUMNS:
        half, most = np.percentile(np.abs(errors(table, column)), [50, 95])
        print(f"{column:16} half of the calls within {half:.1%}, 95% within {most:.1%}")
    print("measured.COUNTED_TWICE:", {level: counted_twice(level) for level in LEVELS})


if __name__ == "__main__":
    main()
