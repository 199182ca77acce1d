"""What would make a firmware fit. An option is tried before it is named."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from optrail._compiler.costs.by_layer import SHARED
from optrail._fit.fit_report import RESOURCES, listed
from optrail._fit.options import WEIGHTS, Limits, Options
from optrail._fit.result import Figures, Share
from optrail._fit.specification import Specification
from optrail._target.timing import duration

#: Gives the figures of what other options would write, or None if they are refused.
FiguresWith = Callable[[Options], Figures | None]

#: No larger or faster part is advised. Common Cortex-M4 parts end about here.
_MOST_BYTES = {"flash": 2 << 20, "ram": 1 << 20}
_MOST_MHZ = 240


class _Alternative(NamedTuple):
    """Other options to try."""

    options: Options
    #: The flags to add.
    flags: tuple[str, ...] = ()
    #: Whether `--runtime executorch` must go.
    drops_runtime: bool = False

    @property
    def changes(self) -> set[str]:
        """The flags that it changes, without their values."""
        names = {flag.split()[0] for flag in self.flags}
        return names | {"--runtime"} if self.drops_runtime else names

    def adding(self, flag: str, options: Options) -> "_Alternative":
        return _Alternative(options, (*self.flags, flag), self.drops_runtime)

    def __str__(self) -> str:
        added = f"`{' '.join(self.flags)}`"
        if not self.drops_runtime:
            return added
        if self.flags:
            return f"{added} in place of `--runtime executorch`"
        return "Plain C, without `--runtime executorch`,"


def advice_on(
    spec: Specification,
    chosen: Figures,
    largest: tuple[Share, ...],
    figures_with: FiguresWith,
) -> tuple[str, ...]:
    """Sentences on what would bring the ``chosen`` firmware within its limits."""
    fitting: list[_Alternative] = []
    enough, closer = [], []
    for other in _alternatives(spec, chosen):
        # Once a format fits, a less accurate one is no better advice.
        if any(found.changes <= other.changes for found in fitting):
            continue
        if (figures := figures_with(other.options)) is None:
            continue
        if figures.fits is not False:
            fitting.append(other)
            unmeasured = f"{other} may fit, but could not be measured."
            enough.append(
                _outcome(other, "would fit", figures) if figures.cycles else unmeasured
            )
        elif figures.cycles and _helps(figures, chosen):
            over = listed(RESOURCES[name] for name in figures.exceeds)
            verdict = f"would help, but misses the limit on {over}"
            closer.append(_outcome(other, verdict, figures))
    if enough and chosen.exceeds != ("tolerance",):
        return tuple(enough)
    advice = [*enough, *closer]
    if "tolerance" in chosen.exceeds and chosen._tolerance_needed < float("inf"):
        advice.append(
            f"`--tolerance {chosen._tolerance_needed * 1.1:.2g}` accepts the error. "
            "Use it only if your application can bear an error of that size."
        )
    if chosen.exceeds == ("tolerance",):
        return tuple(advice)
    if spec.is_from_a_pte:
        advice.append(
            "A .pte file limits what `fit` can change. Give `fit` the model's script "
            "instead, so that it can turn unrolled layers into loops, compute "
            "constants ahead of time, and stream."
        )
    return (*advice, _last_resort(chosen, spec.options.limits, largest))


def _alternatives(spec: Specification, chosen: Figures) -> list[_Alternative]:
    """The fewest changes first, and of those the most accurate."""
    options = spec.options
    found = [_Alternative(options)]
    if options.runtime == "executorch":
        found.append(_Alternative(replace(options, runtime="c"), drops_runtime=True))
    plain = found[-1]
    formats = list(WEIGHTS)
    if "tolerance" in chosen.exceeds:
        formats = formats[: formats.index(options.weights)]
    elif chosen.exceeds == ("ram",):
        formats = []
    else:
        formats = formats[formats.index(options.weights) + 1 :]
    for weights in formats:
        changed = replace(plain.options, weights=weights)
        found.append(plain.adding(f"--weights {weights}", changed))
    if spec.can_stream and not options.stream and chosen.exceeds != ("tolerance",):
        found += [
            it.adding("--stream", replace(it.options, stream=True)) for it in found
        ]
    return sorted(found[1:], key=lambda alternative: len(alternative.changes))


def _amount(figures: Figures, resource: str) -> int:
    amounts = {"flash": figures.flash_bytes, "ram": figures.ram_bytes}
    return (amounts | {"time": figures.cycles}).get(resource) or 0


def _helps(figures: Figures, chosen: Figures) -> bool:
    """Whether it saves a tenth or more of a resource in which ``chosen`` is over."""
    return any(
        0 < _amount(figures, resource) <= 0.9 * _amount(chosen, resource)
        for resource in chosen.exceeds
    )


def _outcome(other: _Alternative, verdict: str, figures: Figures) -> str:
    call = "per streamed call" if "--stream" in other.changes else "per call"
    about = "about " if figures.estimated else ""
    text = (
        f"{other} {verdict}: {about}{figures.flash_bytes:,} bytes of flash, "
        f"{figures.ram_bytes:,} bytes of RAM and {figures.cycles:,} cycles {call}"
    )
    if "--weights" in other.changes and figures.max_abs_error is not None:
        text += f", with a largest error of {figures.max_abs_error:.1e}"
    return f"{text}."


def _last_resort(chosen: Figures, limits: Limits, largest: tuple[Share, ...]) -> str:
    """A smaller model; or a larger or faster part, if there is such a part."""
    flags, impossible = [], []
    for memory, most in _MOST_BYTES.items():
        if memory not in chosen.exceeds or not (needed := _amount(chosen, memory)):
            continue
        flags.append(f"`--{memory} {ceil(needed / 1024)}K`")
        if needed > most:
            impossible.append(
                f"Common Cortex-M4 parts have at most about {most >> 20} MB of "
                f"{RESOURCES[memory]}."
            )
    if "time" in chosen.exceeds:
        if mhz := _slowest_clock_that_meets(chosen, limits):
            flags.append(f"`--mhz {mhz}`")
        else:
            impossible.append(_about_the_fastest_clock(chosen, limits))
    text = "Otherwise, make the model smaller"
    shares = (s for s in largest if s.resource in chosen.exceeds and s.name != SHARED)
    if first := next(shares, None):
        text += f", starting with `{first.name}`"
    if flags and not impossible:
        text += f", or find a part with {listed(flags)}"
    return " ".join([f"{text}.", *impossible])


def _seconds_at(mhz: float, chosen: Figures, limits: Limits) -> float:
    """A faster clock needs more wait states, unless the user has fixed them."""
    assert limits.clock and chosen._cost
    return replace(limits.clock, mhz=mhz).timing(chosen._cost).seconds


def _slowest_clock_that_meets(chosen: Figures, limits: Limits) -> int | None:
    """In MHz, or None if no Cortex-M4 is fast enough."""
    assert limits.clock and limits.clock.deadline_seconds
    for mhz in range(ceil(limits.clock.mhz), _MOST_MHZ + 1):
        if _seconds_at(mhz, chosen, limits) <= limits.clock.deadline_seconds:
            return mhz
    return None


def _about_the_fastest_clock(chosen: Figures, limits: Limits) -> str:
    assert limits.clock and limits.clock.deadline_seconds
    mhz = max(limits.clock.mhz, _MOST_MHZ)
    seconds = _seconds_at(mhz, chosen, limits)
    return (
        f"No common Cortex-M4 meets the deadline: even at {mhz:g} MHz, a call takes "
        f"{duration(seconds)}, or {seconds / limits.clock.deadline_seconds:,.1f} times "
        "the deadline."
    )
