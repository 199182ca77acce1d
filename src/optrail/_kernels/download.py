"""`make kernel-lists`: fetch the lists that the wheel omits from the release tag."""

import hashlib
import http.client
import sys
import urllib.request
from collections.abc import Mapping
from pathlib import Path

from optrail._base import user_files
from optrail._base.errors import InputError
from optrail._kernels import entries, kernel_lists, recorded

TAG_URL = f"https://raw.githubusercontent.com/pytorch/executorch/v{recorded.RELEASE}"


def download(base_url: str, folder: Path, checksums: Mapping[str, str]) -> None:
    """Fetch kernel lists into a folder. If any fails its checksum, write none."""
    texts = {"version.txt": recorded.RELEASE + "\n"}
    for name, expected in checksums.items():
        relative = kernel_lists.IN_CHECKOUT[name]
        url = f"{base_url}/{relative}"
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                data = response.read(entries.MAX_BYTES)
        except (OSError, http.client.HTTPException) as error:
            raise InputError(f"cannot download {url}: {error}") from None
        found = hashlib.sha256(data).hexdigest()
        if found != expected:
            raise InputError(f"{url} has checksum {found}, not {expected}")
        texts[relative] = data.decode()
    for relative, text in texts.items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        user_files.write_text(folder / relative, text, overwrite=True)


if __name__ == "__main__":
    try:
        download(TAG_URL, kernel_lists.DOWNLOADS, recorded.SHA256)
    except InputError as error:
        sys.exit(f"kernel-lists: {error}")
    print(f"The ExecuTorch {recorded.RELEASE} lists are in {kernel_lists.DOWNLOADS}")
