"""One runtime's firmware for a model, before one of the two is chosen."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from optrail._compiler.translation import Translation
from optrail._fit.options import Limits
from optrail._fit.result import Figures, Share
from optrail._fit.trials import Outcomes
from optrail._target.costs import Cost
from optrail._target.image import Image


@dataclass(frozen=True)
class Candidate:
    figures: Figures
    #: Its sources, without the header that both runtimes share.
    files: Mapping[str, str] = field(default_factory=dict)
    #: What it computed in the trials.
    outcomes: Outcomes = field(default_factory=list)
    warnings: tuple[str, ...] = ()
    largest: tuple[Share, ...] = ()
    #: Of plain C only. The image is the linked code, or why there is none.
    translation: Translation | None = None
    image: Image | str = ""
    #: Whether plain C was refused for an operator or a dtype that it does not have.
    lacks_support: bool = False

    @property
    def rounded(self) -> bool:
        """Whether some of its weights are stored as integers."""
        return bool(self.translation and self.translation.rounded)


def judged(figures: Figures, limits: Limits, cost: Cost | None) -> Figures:
    """The figures with the time of a call added, and the verdict on each limit."""
    timing = limits.clock.timing(cost) if limits.clock and cost else None
    over = {
        "flash": limits.flash and (figures.flash_bytes or 0) > limits.flash,
        "ram": limits.ram and (figures.ram_bytes or 0) > limits.ram,
        "time": timing and timing.verdict == "misses",
        "tolerance": figures._excess,
    }
    exceeds = tuple(name for name, is_over in over.items() if is_over)
    fits = None
    if exceeds:
        fits = False
    elif limits.given and cost:
        fits = True
    return replace(
        figures,
        instructions=cost.instructions if cost else None,
        cycles=cost.cycles if cost else None,
        timing=timing,
        fits=fits,
        exceeds=exceeds,
        _cost=cost,
    )
