"""Hold plain C against its targets and its peers, in estimated Cortex-M4 cycles.

Every figure is from the emulator, with GCC and no wait states. Each peer is built and
measured in this run, by every route and with five sets of flags, and its fastest
counts. CMSIS-DSP's sources come from Arm's package, which pip downloads.
"""

import argparse
import json
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
from processes import Targets

import optrail
from optrail.guide import quiet

quiet()

import architectures  # noqa: E402
import peers  # noqa: E402
import torch  # noqa: E402
from peers import Recurrent  # noqa: E402
from torch import Tensor, nn  # noqa: E402

from optrail._compiler.backend import translate  # noqa: E402
from optrail._pte.program import Pte  # noqa: E402
from optrail._pte.reader import load_pte  # noqa: E402
from optrail._target.compilers import Compiler, find_compiler  # noqa: E402
from optrail._target.emulator import Emulator  # noqa: E402
from optrail._target.image import Image, build  # noqa: E402
from optrail._target.interface import header_text, interface_of  # noqa: E402
from optrail._target.measure import Measurement, measure  # noqa: E402
from optrail._torch import runtime  # noqa: E402

#: The largest error over `STEPS` steps, by the weights' format.
ERRORS = {"float32": 1e-4, "int16": 5e-4, "int8": 1e-2}
STEPS = 1000
SIZE_OVER_SPEED = 1.15
#: The cycles are those of the slowest call, and one has its inputs times this.
SATURATING = 1000
#: The last two forbid fused multiply-adds, which are slower than the pair on an M4.
PEER_LEVELS = (
    "-O2",
    "-O3 -ffast-math",
    "-O3 -ffast-math -funroll-loops",
    "-O3 -ffast-math -ffp-contract=off",
    "-O3 -ffast-math -funroll-loops -ffp-contract=off",
)


class Limits(NamedTuple):
    """Cycles for each format that has a target; flash in float; RAM in any."""

    cycles: tuple[int | None, ...]
    flash_bytes: int
    ram_bytes: int


#: The layer, its inputs and units, and whether a linear head follows.
LAYERS = {
    (nn.LSTM, 16, 64, False): Limits((80_000, 39_000, 37_000), 87_260, 2_104),
    (nn.GRU, 16, 64, False): Limits((61_000, 30_500, 29_000), 67_300, 2_872),
    (nn.LSTM, 1, 20, True): Limits((9_500, 6_000, 6_000), 11_748, 744),
    (nn.LSTM, 1, 3, False): Limits((700,), 4_000, 144),
}
WINDOWS = {
    architectures.activity: Limits((7_800_000,), 60_272, 1_640),
    architectures.cell_amplifier: Limits((140_000,), 7_252, 624),
    architectures.keywords: Limits((4_500_000,), 129_552, 39_192),
    architectures.spotter: Limits((None, None, 4_900_000), 45_244, 64_680),
    architectures.voice: Limits((2_800_000, None, 1_400_000), 1_242_708, 8_976),
}
#: By the number of points.
SPECTRA = {512: Limits((30_000,), 6_000, 8_192), 400: Limits((32_000,), 7_000, 8_192)}


class Spectrum(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == 1:
            return torch.view_as_real(torch.fft.rfft(x))
        return torch.fft.irfft(torch.view_as_complex(x))


def image_of(pte: Pte, files: dict[str, str], *flags: str) -> Image:
    gcc = find_compiler("gcc")
    compiler = Compiler(gcc.label, ((*gcc.commands[0], *flags),), gcc.chip)
    return build(
        {**files, "model.h": header_text(interface_of(pte))}, "model", compiler
    )


def largest_error(actual: Iterable[np.ndarray], expected: Iterable[Tensor]) -> float:
    pairs = zip(actual, expected, strict=True)
    return float(np.max([np.abs(a - b.detach().numpy()).max() for a, b in pairs]))


def error_over_time(pte: Pte, image: Image, model: nn.Module, signal: Tensor) -> float:
    m4 = Emulator(image, interface_of(pte))
    return largest_error((m4.run(sample[None]) for sample in signal), model(signal))


def figures(run: Measurement) -> str:
    return f"{run.cycles:,} cycles, flash {run.flash_bytes:,}, RAM {run.ram_bytes:,}"


class Table(Targets):
    def limit(self, what: str, value: float, most: float) -> None:
        shown = f"{value:,}" if isinstance(value, int) else f"{value:.3g}"
        self.row(what, "", shown, f"at most {most:,}", value <= most)

    def plain_c(
        self, what: str, pte: Pte, inputs: Sequence[Tensor], limits: Limits
    ) -> dict[str, tuple[Image, Measurement]]:
        """Each format that has a target."""
        found = {}
        for weights, most in zip(ERRORS, limits.cycles, strict=False):
            if most is None:
                continue
            files, name = translate(pte, weights=weights).files, f"{what}, {weights}"
            images = [image_of(pte, files, level) for level in ("-O2", "-Os")]
            calls = [inputs, inputs, [SATURATING * x for x in inputs]]
            run, small = (measure(i, interface_of(pte), calls) for i in images)
            cycles, target = f"{run.cycles:,}", f"at most {most:,}"
            self.row(
                f"{name}: cycles", figures(run), cycles, target, run.cycles <= most
            )
            self.limit(f"{name}: flash", run.flash_bytes, limits.flash_bytes)
            self.limit(f"{name}: RAM", run.ram_bytes, limits.ram_bytes)
            ratio = small.cycles / run.cycles
            self.limit(f"{name}: `-Os` over `-O2`", ratio, SIZE_OVER_SPEED)
            found[weights] = images[0], run
        return found


def best_route(
    pte: Pte, routes: Iterable[peers.Route], sample: Tensor
) -> tuple[Measurement, Image, str]:
    found = []
    for route in routes:
        for level in PEER_LEVELS:
            libm = "-Wl,-u,expf,-u,tanhf", "-lm"
            image = image_of(pte, route.files, *route.flags, *level.split(), *libm)
            run = measure(image, interface_of(pte), [[sample]] * 3)
            found.append((run, image, f"{route.name}, `{level}`"))
    return min(found, key=lambda each: each[0].cycles)


def steps(table: Table) -> None:
    tools = {
        f"emx-onnx-cgen {version('emx-onnx-cgen')}": peers.emx_routes,
        peers.CMSIS_DSP.replace("cmsisdsp==", "CMSIS-DSP of cmsisdsp "): (
            peers.cmsis_dsp_routes
        ),
    }
    for (layer, inputs, units, has_head), limits in LAYERS.items():
        torch.manual_seed(0)
        what = f"`nn.{layer.__name__}({inputs}, {units})`" + " and a head" * has_head
        head = nn.Linear(units, 1) if has_head else None
        model = Recurrent(layer(inputs, units), head).eval()
        signal = torch.randn(STEPS, 1, inputs)
        pte = load_pte(optrail.fit(model, (signal[:8],), runtime="c", stream=True).pte)
        ours = table.plain_c(what, pte, [signal[:1]], limits)
        for weights, (image, _) in ours.items():
            error = error_over_time(pte, image, model, signal)
            table.limit(f"{what}, {weights}: error", error, ERRORS[weights])
        for tool, routes in tools.items():
            run, image, route = best_route(pte, routes(model), signal[:1])
            error = error_over_time(pte, image, model, signal)
            if not error <= ERRORS["float32"]:
                raise SystemExit(f"the C of {tool} computes something else")
            ratio = run.cycles / ours["float32"][1].cycles
            measured = f"{figures(run)}, error {error:.2g}, by {route}"
            name = f"{what}: {tool} over plain C in float"
            table.row(name, measured, f"{ratio:.2f}×", "over 1×", ratio > 1)


def windows(table: Table) -> None:
    cases = [(make.__name__, *make(), limits) for make, limits in WINDOWS.items()]
    for size, limits in SPECTRA.items():
        for name, shape in (("rfft", [size]), ("irfft", [size // 2 + 1, 2])):
            inputs = (torch.randn(shape),)
            cases.append((f"{name} of {size}", Spectrum(), inputs, limits))
    for name, model, inputs, limits in cases:
        pte = load_pte(optrail.fit(model, inputs, runtime="c").pte)
        table.plain_c(f"`{name}`", pte, inputs, limits)


def recorded_files(table: Table, folder: Path) -> None:
    for name, recorded in json.loads((folder / "measured.json").read_text()).items():
        pte = (folder / f"{name}.pte").read_bytes()
        interface = interface_of(load_pte(pte))
        inputs = [
            torch.randn(port.shape)
            if port.dtype == "float32"
            else torch.randint(2, port.shape).to(getattr(torch, port.dtype))
            for port in interface.inputs
        ]
        host = runtime.run(pte, interface.method.name, [inputs])
        if host.failure:
            raise SystemExit(f"{name}.pte fails on the host runtime: {host.failure}")
        loaded = load_pte(pte)
        ours = measure(image_of(loaded, translate(loaded).files), interface, [inputs])
        error = largest_error(ours.outputs[0], *host.outputs)
        table.limit(f"`{name}`: error", error, ERRORS["float32"])
        theirs = recorded["instructions"]["O2"]
        what = f"`{name}`: ExecuTorch's instructions, as recorded, over plain C's"
        measured, ratio = (
            f"{theirs:,}, {ours.instructions:,}",
            theirs / ours.instructions,
        )
        table.row(what, measured, f"{ratio:.2f}×", "at least 3×", ratio >= 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        help="more .pte files, with a measured.json that has "
        '{"NAME": {"instructions": {"O2": COUNT}}} for each',
    )
    folder = parser.parse_args().folder
    if folder and not (folder / "measured.json").is_file():
        parser.error(f"{folder} has no measured.json")
    print(f"{find_compiler('gcc').label}, on the emulator. RAM includes the stack.")
    table = Table()
    steps(table)
    windows(table)
    if folder:
        recorded_files(table, folder)
    table.finish()


if __name__ == "__main__":
    main()
