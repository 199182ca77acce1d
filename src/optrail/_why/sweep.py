"""Lower every sample call afresh, which takes about twenty minutes.

Run it as `python -m optrail._why.sweep`. It rewrites the package's own file if
that is for the installed libraries, and otherwise writes to the user's cache.
"""

import argparse
import difflib
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from optrail._base import opnames, user_files
from optrail._why import store, trials, workers
from optrail._why.trials import TrialsBySource


def inner_sources(swept: TrialsBySource) -> list[str]:
    """An ``OVERLOAD@SOURCE`` for each overload that was met only inside other calls."""
    import executorch.exir  # noqa: F401  Registers ExecuTorch's own operators.

    from optrail._torch import schemas

    has_own_trial = set()
    first_source: dict[str, str] = {}
    for source, source_trials in swept.items():
        for trial in source_trials:
            has_own_trial.add(trial.main_overload)
            kernels = (*trial.becomes, *trial.culprits)
            functional = [schemas.functional(name) or name for name in kernels]
            for name in (*trial.overloads, *functional):
                if name.startswith("aten::") and not opnames.is_primitive(name):
                    first_source.setdefault(name, source)
    return [
        f"{name}@{source}"
        for name, source in sorted(first_source.items())
        if name not in has_own_trial
    ]


def _lower_all(sources: Sequence[str], cache: Path) -> TrialsBySource:
    """Lower these sources, printing progress. Leave out those that have no trial."""
    lowered = {}
    for source, source_trials in store.fetch(sources, cache):
        lowered[source] = source_trials
        outcomes = [trial.outcome for trial in source_trials]
        print(f"{len(lowered)}/{len(sources)} {source} {outcomes}", file=sys.stderr)
    return {source: lowered[source] for source in sources if lowered[source]}


def _print_difference(swept_text: str) -> bool:
    """Print how a sweep differs from the package's file, and return whether it does."""
    shipped_text = trials.SHIPPED.read_text(encoding="utf-8")
    difference = difflib.unified_diff(
        shipped_text.splitlines(keepends=True),
        swept_text.splitlines(keepends=True),
        fromfile="shipped",
        tofile="swept",
        n=0,
    )
    sys.stdout.writelines(difference)
    return shipped_text != swept_text


def main(argv: Sequence[str]) -> int:
    """Sweep, then write the trials or check them. Return the exit code."""
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="only compare; 1 if apart")
    mode.add_argument("--ship", action="store_true", help="rewrite the package's file")
    parser.add_argument("--resume", type=Path, help="a folder to keep the work in")
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        cache = options.resume or Path(scratch)
        outer = _lower_all(workers.all_sources(), cache)
        inner = _lower_all(inner_sources(outer), cache)
    text = trials.dumps({**outer, **inner})
    if options.check:
        differs = _print_difference(text)
        return 1 if differs else 0
    path = trials.SHIPPED if options.ship else store.sweep_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    user_files.write_text(path, text, overwrite=True)
    print(f"wrote {path}", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
