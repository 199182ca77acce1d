"""Run each tutorial by itself, without Sphinx: run_gallery.py [FOLDER]."""

import argparse
import ast
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

REQUIRES = re.compile(r"^# *sphinx_gallery_requires *=(.*)", re.MULTILINE)


def absent_libraries(script):
    found = REQUIRES.search(script.read_text(encoding="utf-8"))
    names = ast.literal_eval(found[1].strip()) if found else ()
    return [name for name in names if importlib.util.find_spec(name) is None]


def run(script):
    """The outcome, and what to say about it."""
    if absent := absent_libraries(script):
        return "skipped", f": it needs {', '.join(absent)}"
    with tempfile.TemporaryDirectory() as scratch:
        result = subprocess.run(
            [sys.executable, script.resolve()],
            cwd=scratch,
            env={**os.environ, "MPLBACKEND": "agg", "OMP_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
    if result.returncode:
        return "FAILED", f" with exit code {result.returncode}\n{result.stderr}"
    return "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    gallery = Path(__file__).parents[2] / "gallery"
    parser.add_argument("folder", nargs="?", type=Path, default=gallery)
    folder = parser.parse_args().folder
    scripts = sorted(folder.rglob("*.py"))
    if not scripts:
        parser.error(f"there is no tutorial in {folder}")
    outcomes = []
    with ThreadPoolExecutor(2) as pool:
        for script, (outcome, why) in zip(scripts, pool.map(run, scripts), strict=True):
            print(f"{outcome:7} {script.relative_to(folder)}{why}", flush=True)
            outcomes.append(outcome)
    kinds = ("passed", "skipped", "FAILED")
    print(", ".join(f"{outcomes.count(kind)} {kind.lower()}" for kind in kinds))
    return int("FAILED" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
