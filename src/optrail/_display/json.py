"""Results as JSON. Keys are a promise: add them, but never rename or remove one."""

import json
from typing import Any

from optrail._base import versions

FORMAT = 1


def document(body: dict[str, Any]) -> str:
    """A result as JSON text, with the format's number and the libraries' versions."""
    installed = {name: versions.installed(name) for name in versions.TRIED}
    return json.dumps({"format": FORMAT, **body, "versions": installed}, indent=2)


def pick(record: object, names: str) -> dict[str, Any]:
    """Some attributes of a record as a dict. Spaces separate the ``names``."""
    return {name: getattr(record, name) for name in names.split()}
