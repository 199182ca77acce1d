"""`make kernel-lists`: fetch the lists that the wheel omits from the release tag."""

import hashlib
import http.client
import sys
import urllib.request
from collections.abc import Mapping
from pathlib import Path

from optrail import _files, _kernel_yaml, _kernels, _recorded
from optrail._errors import InputError

TAG_URL = f"https://raw.githubusercontent.com/pytorch/executorch/v{_recorded.RELEASE}"


def download(base_url: str, folder: Path, checksums: Mapping[str, str]) -> None:
    """Write nothing unless every file arrives and has its checksum."""
    files = {"version.txt": _recorded.RELEASE + "\n"}
    for name, expected in checksums.items():
        relative = _kernels.IN_CHECKOUT[name]
        url = f"{base_url}/{relative}"
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                data = response.read(_kernel_yaml.MAX_BYTES)
        except (OSError, http.client.HTTPException) as error:
            raise InputError(f"cannot download {url}: {error}") from None
        found = hashlib.sha256(data).hexdigest()
        if found != expected:
            raise InputError(f"{url} has checksum {found}, not {expected}")
        files[relative] = data.decode()
    for relative, text in files.items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        _files.write_text(folder / relative, text, overwrite=True)


if __name__ == "__main__":
    try:
        download(TAG_URL, _kernels.DOWNLOADS, _recorded.SHA256)
    except InputError as error:
        sys.exit(f"kernel-lists: {error}")
    print(f"The ExecuTorch {_recorded.RELEASE} lists are in {_kernels.DOWNLOADS}")
