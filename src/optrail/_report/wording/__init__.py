"""The words for every kind of fault. tests/test_fixes.py applies each fix."""

from optrail._report.wording import device, export, lowering, running

ADVICE = export.ADVICE | lowering.ADVICE | running.ADVICE | device.ADVICE
