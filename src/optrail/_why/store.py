"""Where the installed libraries' trials come from: a sweep, the cache, or a worker."""

import contextlib
import functools
import hashlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import platformdirs

from optrail._base import user_files
from optrail._base.errors import InputError
from optrail._why import trials, workers
from optrail._why.trials import SampleTrial, TrialsBySource, TrialsFile

#: What reading a damaged file of trials may raise.
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError)
#: What this process has had lowered, by cache folder, in case that cannot be written.
_in_memory: dict[Path, dict[str, tuple[SampleTrial, ...]]] = {}


@functools.cache
def _shipped_file() -> TrialsFile:
    return trials.load(trials.SHIPPED)


def shipped() -> TrialsBySource:
    """The package's trials. On other versions they only tell what a source calls."""
    return _shipped_file().trials


def shipped_is_current() -> bool:
    """Whether the package's own trials were made with the installed versions."""
    return _shipped_file().libraries == trials.libraries()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def cache_folder() -> Path:
    """The user's cache for the installed versions and this release's samples."""
    versions = trials.libraries().replace(" ", "-")
    samples = _digest(trials.SHIPPED.read_bytes())
    root = platformdirs.user_cache_path("optrail", appauthor=False)
    return root / f"{versions}-{samples}"


def _read(path: Path) -> TrialsBySource:
    """A file's trials; none if it is absent, damaged, or for other versions."""
    with contextlib.suppress(*_DAMAGE):
        file = trials.load(path)
        if file.libraries == trials.libraries():
            return file.trials
    return {}


def sweep_file() -> Path:
    """The file that holds, or would hold, a sweep on the installed versions."""
    return trials.SHIPPED if shipped_is_current() else cache_folder() / "sweep.json"


def swept() -> TrialsBySource:
    """Every trial for the installed libraries, or none if they have had no sweep."""
    return shipped() if shipped_is_current() else _read(sweep_file())


def fetch(
    sources: Sequence[str], cache: Path
) -> Iterator[tuple[str, tuple[SampleTrial, ...]]]:
    """Yield each source with its trials, from the cache or else from a worker."""
    # A file for each source, so that writers never collide.
    paths = {source: cache / f"{_digest(source.encode())}.json" for source in sources}
    cached: dict[str, tuple[SampleTrial, ...]] = {}
    for path in paths.values():
        cached.update(_read(path))
    yield from cached.items()
    uncached = [source for source in paths if source not in cached]
    for source, source_trials in workers.lowered(uncached):
        if source_trials is None:
            yield source, ()  # Not cached: the crash may have been the machine's doing.
            continue
        with contextlib.suppress(OSError, InputError):
            cache.mkdir(parents=True, exist_ok=True)
            text = trials.dumps({source: source_trials})
            user_files.write_text(paths[source], text, overwrite=True)
        yield source, source_trials


def on_demand(sources: Iterable[str]) -> TrialsBySource:
    """The trials of these sources, lowered now if need be. A failure only warns."""
    wanted = list(sources)
    folder = cache_folder()
    known = _in_memory.setdefault(folder, {})
    unknown = [source for source in wanted if source not in known]
    try:
        known.update(fetch(unknown, folder))
    except (workers.WorkerError, OSError) as error:
        warnings.warn(f"sample calls could not be lowered: {error}", stacklevel=2)
    return {source: known[source] for source in wanted if source in known}
