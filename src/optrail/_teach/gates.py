"""A decomposed LSTM, marked by gate and time step."""

from optrail._display.blocks import Dump, Table
from optrail._graph.gates import TimeStep, lstm_steps
from optrail._graph.layout import call_line
from optrail._graph.records import Stage

EQUATIONS = {
    "sum": "a = x Wᵢᵀ + bᵢ + h Wₕᵀ + bₕ",
    "input": "i = σ(a₀)",
    "forget": "f = σ(a₁)",
    "cell": "g = tanh(a₂)",
    "output": "o = σ(a₃)",
    "new c": "c′ = f ⊙ c + i ⊙ g",
    "new h": "h′ = o ⊙ tanh(c′)",
}


def equation_table(step: TimeStep) -> Table:
    """Each LSTM equation beside the nodes that compute it in one step."""
    rows = [
        (
            part,
            EQUATIONS[part].replace(" ", "\N{NO-BREAK SPACE}"),
            " ".join(f"`{call.name}`" for call in calls),
        )
        for part, calls in step.parts.items()
    ]
    return Table(("Part", "Equation", "Nodes"), rows, f"Time step {step.time}")


def gate_dump(stage: Stage, time: int | None = None) -> Dump:
    """A graph with each line's time step and gate; or the lines of one ``time``."""
    steps = lstm_steps(stage)
    several = any(step.chain for step in steps)
    marks = {
        call.name: f"{f'#{step.chain} ' * several}t{step.time} {part}"
        for step in steps
        for part, calls in step.parts.items()
        for call in calls
        if time in (None, step.time)
    }
    width = max(map(len, marks.values()), default=0)
    lines = [
        f"{marks.get(call.name, ''):{width}} | {call_line(call)}"
        for call in stage.calls
        if not call.scope and (time is None or call.name in marks)
    ]
    if time is None:
        return Dump("\n".join(lines), "The whole graph, marked", "python", folded=True)
    return Dump("\n".join(lines), f"The lines of time step {time}", "python")
