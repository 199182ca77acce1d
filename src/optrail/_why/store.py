"""Where the installed libraries' trials come from: a sweep, the cache, or a worker."""

import contextlib
import functools
import hashlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import platformdirs

from optrail._base import files
from optrail._base.errors import InputError
from optrail._why import trials, workers
from optrail._why.trials import Trial, Trials

#: What this process has had lowered, in case the cache cannot be written.
_lowered: dict[Path, dict[str, tuple[Trial, ...]]] = {}
_shipped = functools.cache(lambda: trials.load(trials.SHIPPED))


def index() -> Trials:
    """The shipped trials, on any versions, to learn which source calls what."""
    return _shipped()[1]


def is_shipped() -> bool:
    return _shipped()[0] == trials.libraries()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def cache_folder() -> Path:
    """For the installed libraries, and for this release's samples."""
    samples = _digest(trials.SHIPPED.read_bytes())
    name = f"{trials.libraries().replace(' ', '-')}-{samples}"
    return platformdirs.user_cache_path("optrail", appauthor=False) / name


def _read(path: Path) -> Trials:
    """A file that is damaged, or is for other libraries, counts as absent."""
    damage = (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError)
    with contextlib.suppress(*damage):
        libraries, found = trials.load(path)
        if libraries == trials.libraries():
            return found
    return {}


def sweep_file() -> Path:
    return trials.SHIPPED if is_shipped() else cache_folder() / "sweep.json"


def swept() -> Trials:
    """Every trial for the installed libraries, or none if they have had no sweep."""
    return index() if is_shipped() else _read(sweep_file())


def fetch(
    sources: Sequence[str], cache: Path
) -> Iterator[tuple[str, tuple[Trial, ...]]]:
    """The cache has a file for each source, so that writers never collide."""
    paths = {source: cache / f"{_digest(source.encode())}.json" for source in sources}
    held = {s: found for path in paths.values() for s, found in _read(path).items()}
    yield from held.items()
    for source, found in workers.lowered([s for s in paths if s not in held]):
        if found is not None:  # A crash may have been the machine's doing.
            with contextlib.suppress(OSError, InputError):
                cache.mkdir(parents=True, exist_ok=True)
                text = trials.dumps({source: found})
                files.write_text(paths[source], text, overwrite=True)
        yield source, found or ()


def on_demand(sources: Iterable[str]) -> Trials:
    folder, wanted = cache_folder(), list(sources)
    found = _lowered.setdefault(folder, {})
    try:
        found.update(fetch([each for each in wanted if each not in found], folder))
    except (workers.WorkerError, OSError) as error:
        warnings.warn(f"sample calls could not be lowered: {error}", stacklevel=2)
    return {source: found[source] for source in wanted if source in found}
