"""`optrail why` as functions, for several queries at once."""

from optrail._why.explanation import why_blocks, why_json
from optrail._why.lookup import explain

__all__ = ["explain", "why_blocks", "why_json"]
