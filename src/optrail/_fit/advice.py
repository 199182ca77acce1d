"""What would make a firmware fit. An option is tried before it is named."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil, inf

from optrail._fit.fit_report import RESOURCES, listed
from optrail._fit.options import WEIGHTS, Limits, Options
from optrail._fit.result import Figures, Share
from optrail._fit.subject import Subject

#: The figures of what other options would write, or None if they are refused.
Trial = Callable[[Options], Figures | None]


def advice_on(
    subject: Subject, chosen: Figures, largest: tuple[Share, ...], trial: Trial
) -> tuple[str, ...]:
    fitting: list[set[str]] = []
    enough, closer = [], []
    for flags, other in _alternatives(subject, chosen):
        # Once a format fits, a less accurate one is no better advice.
        kinds = {flag.split()[0] for flag in flags}
        if any(found <= kinds for found in fitting):
            continue
        if (figures := trial(other)) is None:
            continue
        if figures.fits is not False:
            fitting.append(kinds)
            unmeasured = f"`{' '.join(flags)}` may fit, but could not be measured."
            enough.append(
                _outcome(flags, "would fit", figures) if figures.cycles else unmeasured
            )
        elif figures.cycles and _helps(figures, chosen):
            over = listed(RESOURCES[name] for name in figures.exceeds)
            verdict = f"would help, but misses the limit on {over}"
            closer.append(_outcome(flags, verdict, figures))
    if chosen.exceeds == ("tolerance",):
        worst = max(error.relative_error for error in chosen.errors)
        accept = (
            f"`--tolerance {worst * 1.1:.2g}` accepts the error, whatever it decides."
        )
        return (*enough, *closer, *[accept] * (worst < inf))
    if enough:
        return tuple(enough)
    if subject.reference != "eager":
        closer.append(
            "Give `fit` the model's script in place of its .pte. It can then make "
            "loops of unrolled layers, fold constants, and stream."
        )
    return (*closer, _last_resort(chosen, subject.options.limits, largest))


def _alternatives(
    subject: Subject, chosen: Figures
) -> list[tuple[tuple[str, ...], Options]]:
    """The fewest changes first, and of those the most accurate."""
    options = subject.options
    found: list[tuple[tuple[str, ...], Options]] = [((), options)]
    if options.runtime == "executorch":
        found.append((("--runtime c",), replace(options, runtime="c")))
    flags, plain = found[-1]
    formats = list(WEIGHTS)
    if "tolerance" in chosen.exceeds:
        formats = formats[: formats.index(options.weights)]
    elif chosen.exceeds == ("ram",):
        formats = []
    else:
        formats = formats[formats.index(options.weights) + 1 :]
    found += [((*flags, f"--weights {w}"), replace(plain, weights=w)) for w in formats]
    if subject.can_stream and not options.stream and chosen.exceeds != ("tolerance",):
        found += [((*f, "--stream"), replace(o, stream=True)) for f, o in found]
    return sorted(found[1:], key=lambda alternative: len(alternative[0]))


def _amount(figures: Figures, resource: str) -> int:
    amounts = {"flash": figures.flash_bytes, "ram": figures.ram_bytes}
    return (amounts | {"time": figures.cycles}).get(resource) or 0


def _helps(figures: Figures, chosen: Figures) -> bool:
    """By a tenth or more, where it is over."""
    return any(
        0 < _amount(figures, resource) <= 0.9 * _amount(chosen, resource)
        for resource in chosen.exceeds
    )


def _outcome(flags: tuple[str, ...], verdict: str, figures: Figures) -> str:
    call = "a streamed call" if "--stream" in flags else "a call"
    text = (
        f"`{' '.join(flags)}` {verdict}: {'about ' * figures.estimated}"
        f"{figures.flash_bytes:,} bytes of flash, {figures.ram_bytes:,} of RAM and "
        f"{figures.cycles:,} cycles {call}"
    )
    if "--weights" in text and figures.max_abs_error is not None:
        text += f", with an error of {figures.max_abs_error:.1e}"
    return f"{text}."


def _seconds_at(mhz: int, chosen: Figures, limits: Limits) -> float:
    assert limits.clock and chosen._cost
    return replace(limits.clock, mhz=mhz).timing(chosen._cost).seconds


def _last_resort(chosen: Figures, limits: Limits, largest: tuple[Share, ...]) -> str:
    parts = [
        f"`--{resource} {ceil(_amount(chosen, resource) / 1024)}K`"
        for resource in chosen.exceeds
        if resource != "time" and _amount(chosen, resource)
    ]
    timing = chosen.timing
    if "time" in chosen.exceeds and timing and timing.deadline_seconds:
        # A faster clock needs more wait states, unless the user has fixed them.
        mhz, deadline = ceil(timing.mhz), timing.deadline_seconds
        while mhz < 5000 and (seconds := _seconds_at(mhz, chosen, limits)) > deadline:
            mhz = ceil(mhz * seconds / deadline)
        parts.append(f"`--mhz {mhz}`")
    text = "Otherwise, make the model smaller"
    shares = (s for s in largest if s.resource in chosen.exceeds and s.name != "code")
    if first := next(shares, None):
        text += f", starting with `{first.name}`"
    return f"{text}, or find a part with {listed(parts)}." if parts else f"{text}."
