"""`optrail why` and the facts behind it, as functions."""

from optrail._operators.facts import OperatorFacts, operator_facts
from optrail._operators.layout import why_blocks, why_json
from optrail._operators.lookup import explain, why
from optrail._operators.records import Explanation

__all__ = [
    "Explanation",
    "OperatorFacts",
    "explain",
    "operator_facts",
    "why",
    "why_blocks",
    "why_json",
]
