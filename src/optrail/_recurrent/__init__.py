"""Forms of ``nn.LSTM``, ``nn.GRU`` and ``nn.RNN`` that export without unrolling."""

from .planning import ScanPlanningPass
from .scan import as_scan
from .stateful import as_stateful
from .step import as_step

__all__ = ["ScanPlanningPass", "as_scan", "as_stateful", "as_step"]
