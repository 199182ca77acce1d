"""A decomposed LSTM, marked by gate and time step."""

from optrail._base.errors import InputError
from optrail._display.blocks import Dump, Table
from optrail._display.values import Tag
from optrail._graph.gates import TimeStep, lstm_steps
from optrail._graph.stage_tables import call_line
from optrail._graph.stages import Stage

EQUATIONS = {
    "sum": "a = x Wᵢᵀ + bᵢ + h Wₕᵀ + bₕ",
    "input": "i = σ(a₀)",
    "forget": "f = σ(a₁)",
    "cell": "g = tanh(a₂)",
    "output": "o = σ(a₃)",
    "new c": "c′ = f ⊙ c + i ⊙ g",
    "new h": "h′ = o ⊙ tanh(c′)",
}
#: Mid tones, which show on white and on black. None is ever used without its label.
COLOURS = {
    "input": "#2f8fdd",
    "forget": "#e0601a",
    "cell": "#12a37a",
    "output": "#c060d0",
}


def gate_label(gate: str, text: str = "") -> Tag:
    """A gate's name, or other ``text``, that a table shows in that gate's colour.

    ``gate`` is ``input``, ``forget``, ``cell`` or ``output``. The result is a string
    with a ``colour`` attribute, which you can use in a plot.
    """
    if gate not in COLOURS:
        raise InputError(f"{gate!r} is no gate: use one of {', '.join(COLOURS)}")
    return Tag(text or gate, COLOURS[gate])


def part_label(part: str, when: str = "") -> str:
    """An equation's label, such as ``t1 forget``, in colour if the part is a gate."""
    text = f"{when} {part}".strip()
    return gate_label(part, text) if part in COLOURS else text


def equation_table(step: TimeStep) -> Table:
    """Each LSTM equation beside the nodes that compute it in one step."""
    rows = [
        (
            part_label(part),
            EQUATIONS[part].replace(" ", "\N{NO-BREAK SPACE}"),
            " ".join(f"`{call.name}`" for call in calls),
        )
        for part, calls in step.parts.items()
    ]
    title = f"Time step {step.time} (the first is 0)"
    return Table(("Part", "Equation", "Nodes"), rows, title)


def gate_dump(stage: Stage, time: int | None = None) -> Dump:
    """A graph with each line's time step and gate; or the lines of one ``time``."""
    marks = _marks(lstm_steps(stage), time)
    calls = [call for call in stage.calls if not call.scope]
    if time is None:
        title = "The whole graph, marked"
    else:
        title = f"The lines of time step {time}"
        calls = [call for call in calls if call.name in marks]
    width = max(map(len, marks.values()), default=0)
    lines = [
        f"{marks.get(call.name, ''):{width}} | {call_line(call)}" for call in calls
    ]
    tags = [mark for mark in marks.values() if isinstance(mark, Tag)]
    return Dump("\n".join(lines), title, "python", folded=time is None, _tags=tags)


def _marks(steps: list[TimeStep], time: int | None) -> dict[str, str]:
    """The label of each call, by its name, in the steps at ``time`` or in all steps."""
    has_several_chains = any(step.chain > 0 for step in steps)
    marks = {}
    for step in steps:
        if time is not None and step.time != time:
            continue
        when = f"t{step.time}"
        if has_several_chains:
            when = f"#{step.chain} {when}"
        for part, calls in step.parts.items():
            for call in calls:
                marks[call.name] = part_label(part, when)
    return marks
