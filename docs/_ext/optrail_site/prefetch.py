"""Execute the MyST pages into their cache while the main process runs the gallery."""

import sys
from pathlib import Path

from jupyter_cache import get_cache
from jupyter_cache.base import CacheBundleIn
from jupyter_cache.executors.utils import single_nb_execution
from myst_nb.core.read import is_myst_markdown_notebook, read_myst_markdown_notebook

from optrail_site import catalogue, claims


def prefetch(source: Path, cache: Path) -> None:
    """Run each executable page into the cache, and write the catalogue's CSV."""
    notebooks = get_cache(cache / "notebooks")
    for page in sorted(source.glob("*.md")):
        text = page.read_text(encoding="utf-8")
        if "{" + catalogue.DIRECTIVE + "}" in text:
            catalogue.ensure_csv(cache)
        if is_myst_markdown_notebook(text):
            notebook = read_myst_markdown_notebook(claims.page_with_probes(text))
            result = single_nb_execution(
                notebook, cwd=str(source), timeout=600, allow_errors=False
            )
            if result.err is None:
                bundle = CacheBundleIn(
                    notebook, str(page), data={"execution_seconds": result.time}
                )
                notebooks.cache_notebook_bundle(
                    bundle, check_validity=False, overwrite=True
                )


if __name__ == "__main__":
    source_folder, cache_folder = sys.argv[1:]
    prefetch(Path(source_folder), Path(cache_folder))
