"""Compare the unrolled, folded, step and scan forms of one LSTM.

Prints a Markdown table for each of two models. File and pool sizes are exact, the
pools for a Cortex-M4. Times are for this machine: lowering is export to ``.pte``,
timed once, and the time a step is the best of several runs through the Python runtime.
That includes Python's cost for a call, which the step form pays on every step, and the
host may use optimized kernels, so it does not predict a microcontroller's speed.
"""

import argparse
import platform
import time
import timeit
from collections.abc import Callable
from dataclasses import astuple, dataclass
from importlib.metadata import version

import optrail
from optrail.guide import quiet

quiet()

import torch  # noqa: E402
from executorch.exir import ExecutorchBackendConfig, to_edge  # noqa: E402
from executorch.exir.passes.constant_prop_pass import constant_prop_pass  # noqa: E402
from executorch.runtime import Runtime  # noqa: E402
from torch import Tensor, nn  # noqa: E402
from torch.export import export  # noqa: E402

MODELS = ((1, 3), (16, 64))


class Outputs(nn.Module):
    """An LSTM that returns its output sequence, like the guide's model."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, hidden, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(x)[0]


def unrolled(model: Outputs, x: Tensor) -> bytes:
    return to_edge(export(model, (x,))).to_executorch().buffer


def folded(model: Outputs, x: Tensor) -> bytes:
    edge = to_edge(export(model, (x,)))
    constant_prop_pass(edge.exported_program())
    return edge.to_executorch().buffer


def step(model: Outputs, x: Tensor) -> bytes:
    cell = optrail.as_step(model.lstm)
    program = export(cell, (x[:, 0].clone(), *cell.initial_state()))
    return to_edge(program).to_executorch().buffer


def scan(model: Outputs, x: Tensor) -> bytes:
    config = ExecutorchBackendConfig(memory_planning_pass=optrail.ScanPlanningPass())
    return to_edge(export(optrail.as_scan(model), (x,))).to_executorch(config).buffer


FORMS = (unrolled, folded, step, scan)


@dataclass(frozen=True)
class Result:
    file_bytes: int
    pool_bytes: int
    lowering_seconds: float
    step_microseconds: float


def measure(
    form: Callable[[Outputs, Tensor], bytes], model: Outputs, x: Tensor
) -> Result:
    start = time.perf_counter()
    pte = form(model, x)
    lowering = time.perf_counter() - start

    program = Runtime.get().load_program(pte)
    forward = program.load_method("forward")
    samples = [x_t.clone() for x_t in x.unbind(1)]
    first = optrail.as_step(model.lstm).initial_state()

    def run() -> list[Tensor]:
        if form is not step:
            return list(forward.execute([x]))
        outputs, state = [], first
        for x_t in samples:
            y, *state = forward.execute([x_t, *state])
            outputs.append(y)
        return outputs

    # A form that computes something else has no place in the table.
    actual = torch.cat(run()).reshape(1, len(samples), -1)
    torch.testing.assert_close(actual, model(x), atol=1e-5, rtol=0)
    seconds = min(timeit.repeat(run, number=10, repeat=15)) / 10
    pools = optrail.budget(pte).pool_bytes
    return Result(len(pte), pools, lowering, seconds / len(samples) * 1e6)


def table(results: dict[str, Result]) -> str:
    lines = [
        "| Form | File, bytes | Pools, bytes | Lowering, s | Host time a step, µs |",
        "|---|--:|--:|--:|--:|",
    ]
    for name, result in results.items():
        columns = zip(
            astuple(result),
            astuple(results["unrolled"]),
            (",", ",", ".1f", ".1f"),
            strict=True,
        )
        cells = [
            f"{value:{spec}} ({value / base:.2g}×)" for value, base, spec in columns
        ]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50, help="default: %(default)s")
    steps = parser.parse_args().steps
    if steps < 1:
        parser.error("--steps must be at least 1")

    torch.manual_seed(0)
    # The first lowering of each form pays for imports and caches.
    for form in FORMS:
        form(Outputs(1, 2).eval(), torch.zeros(1, 2, 1))

    print(
        f"torch {version('torch')}, executorch {version('executorch')}, "
        f"{platform.machine()}. Ratios are to the unrolled form."
    )
    for inputs, hidden in MODELS:
        model, x = Outputs(inputs, hidden).eval(), torch.randn(1, steps, inputs)
        results = {form.__name__: measure(form, model, x) for form in FORMS}
        print(f"\n`nn.LSTM({inputs}, {hidden})`, {steps} steps:\n\n{table(results)}")


if __name__ == "__main__":
    main()
