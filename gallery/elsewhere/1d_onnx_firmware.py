"""
From an ONNX file to firmware
=============================

**optrail compiles a published ONNX file as it is**, so you need not write the network
again in PyTorch. This page takes Silero VAD from its file to an emulated Cortex-M4.
Silero VAD is a trained voice activity detector: for each 32 ms of sound, it gives the
probability that someone is speaking. The Silero Team publishes it under the MIT
licence, and ``pip install silero-vad`` installs the file.
"""

# sphinx_gallery_requires = ["onnx", "onnxscript", "onnxruntime", "silero_vad"]
# sphinx_gallery_thumbnail_flow = ["model.onnx", "model.c"]

# %%
# Say what the file leaves open
# -----------------------------
# Firmware has buffers of fixed sizes, but an ONNX file may leave the size of an axis
# *open*, to be chosen when the model runs. ``optrail.fit``, which turns a model into
# firmware, never guesses such a size. It refuses the file, and names the open axes:

from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import torch

import optrail
from optrail.guide import Dump, must_fail, quiet, show

quiet()
published = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
path = Path("silero_vad.onnx")
path.write_bytes(published.read_bytes())

with must_fail("leaves axes open"):
    optrail.fit(path)

# %%
# The sizes come from the model's own documentation. At 16 kHz, each call of the model
# takes a *frame* of 576 samples in ``input``: the last 64 of the previous frame, and
# 512 new ones. ``state`` holds the two state vectors of an LSTM, of 128 values each. A
# third input, ``sr``, is the sample rate. The model returns the probability, and the
# new state in an output named ``stateN``.
#
# Fit it
# ------
# Three arguments describe the inputs. ``shape`` gives the open sizes, ``set`` makes
# ``sr`` a constant, and ``state`` tells the firmware to keep ``stateN`` as the next
# call's ``state``. We also limit the RAM to 10 KiB, and build with zig's C compiler.

fit = optrail.fit(
    path,
    shape={"input": (1, 576), "state": (2, 1, 128)},  # The open sizes.
    set={"sr": 16000},  # The same in every call.
    state={"state": "stateN"},  # Each call's `stateN` is the next call's `state`.
    ram="10K",
    compiler="zig",
)
show(fit)
# sphinx_gallery_start_ignore
assert fit.runtime == "c" and fit.fits and fit.reference == "onnxruntime"
assert 1_000_000 < fit.flash_bytes < 0.6 * path.stat().st_size
assert any("stft/Conv" in layer.name for layer in fit.layers)
# sphinx_gallery_end_ignore

# %%
# The first table compares two kinds of firmware: one that uses ExecuTorch, and
# :term:`plain C`, which needs no runtime. Only the plain C fits in our RAM. We set no
# limit on flash, so check that your chip has enough: this model needs over 1 MB.
# *Largest error* is the difference from ONNX Runtime's output for the original file.
#
# The second table names each layer after its node in the file. The file holds one
# network for 16 kHz and one for 8 kHz, and an ``If`` node chooses between them. Because
# ``sr`` is a constant, the firmware has only the 16 kHz network. The row ``shared``
# counts what belongs to no single layer, such as the code.
#
# The firmware keeps ``state`` itself. So its C function takes only a frame, ``x``, and
# writes the probability to ``y``:

(prototype,) = [line for line in fit.files["model.h"].split("\n") if "_run(" in line]
show(Dump(prototype, language="c"))
# sphinx_gallery_start_ignore
assert prototype == "int model_run(const float *x, float *y);"
# sphinx_gallery_end_ignore

# %%
# On the command line, this writes the same firmware:
#
# .. code-block:: sh
#
#    optrail fit silero_vad.onnx -o firmware --ram 10K --compiler zig \
#        --shape input=1,576 --shape state=2,1,128 --set sr=16000 --state state=stateN
#
# Let it listen
# -------------
# To test the firmware, we need sound with and without speech. The code below
# synthesises a beep and then three vowels, and cuts that sound into frames. Each vowel
# is a buzz whose harmonics are loud near three frequencies.

RATE = 16_000


def vowel(frequencies, seconds=0.35):
    time = np.arange(int(seconds * RATE)) / RATE
    phase = 2 * np.pi * np.cumsum(140 - 100 * time) / RATE  # A falling pitch.
    sound = np.zeros_like(time)
    for harmonic in range(1, 30):
        distances = (125 * harmonic - np.array(frequencies)) / 90
        loudness = np.sum(1 / (1 + distances**2)) / np.sqrt(harmonic)
        sound += loudness * np.sin(harmonic * phase)
    return 0.2 * sound * np.sin(np.pi * time / seconds)


pause = np.zeros(RATE // 4)
beep = 0.3 * np.sin(2 * np.pi * 1000 * np.arange(RATE // 2) / RATE)
vowels = [vowel([730, 1090, 2440]), vowel([270, 2290, 3010]), vowel([570, 840, 2410])]
sound = np.concatenate([pause, beep, pause, *vowels, pause, pause])
sound += 0.003 * np.random.default_rng(0).standard_normal(len(sound))
frames = torch.tensor(sound).float().unfold(0, 576, 512).numpy()

# %%
# Give each frame to the emulated Cortex-M4 and to ONNX Runtime. Only ONNX Runtime needs
# its state passed back in.

import matplotlib.pyplot as plt
import onnxruntime

m4 = fit.emulator()
on_m4 = np.array([m4.run(frame).item() for frame in frames])

session = onnxruntime.InferenceSession(path)
state, expected = np.zeros((2, 1, 128), np.float32), []
for frame in frames:
    inputs = {"input": frame[None], "state": state, "sr": np.array(RATE)}
    probability, state = session.run(None, inputs)
    expected.append(probability.item())
print(f"Largest difference in {len(frames)} calls: {abs(on_m4 - expected).max():.0e}")

ends = (576 + 512 * np.arange(len(frames))) / RATE
fig, (top, bottom) = plt.subplots(
    2, sharex=True, figsize=(5.2, 3.6), layout="constrained"
)
top.plot(np.arange(len(sound)) / RATE, sound, color="gray", linewidth=0.3)
top.set(ylabel="Sound")
bottom.plot(ends, expected, color="orange", linewidth=4)
bottom.plot(ends, on_m4, "--", color="navy", linewidth=1.2)
bottom.set_title("ONNX Runtime (broad) and the M4 (dashed)")
bottom.set(xlabel="Seconds", ylabel="Probability")
show(fig)
# sphinx_gallery_start_ignore
assert abs(on_m4 - expected).max() < 1e-4
assert on_m4[ends < 1].max() < 0.5 < 0.85 < on_m4[(ends > 1.4) & (ends < 2)].min()
# sphinx_gallery_end_ignore

# %%
# The upper plot is the sound, and the lower plot is the probability of speech. The
# firmware's dashed line lies on ONNX Runtime's broad one. The probability stays below
# 0.5 during the beep, rises during the first vowel, and is close to 1 during the other
# two.
#
# The same LSTM ends in the same kernels
# --------------------------------------
# Does a model get slower firmware if it comes through ONNX? To find out, we fit this
# guide's small LSTM twice: once from PyTorch, and once from its ONNX export. With
# ``stream=True``, each call of the firmware computes one :term:`time step`.

import re

model, example = optrail.example.build()
torch.onnx.export(model, example, "lstm.onnx", external_data=False, verbose=False)

from_pytorch = optrail.fit(model, example, stream=True, compiler="zig")
from_onnx = optrail.fit("lstm.onnx", stream=True, compiler="zig")


def kernels(fit):
    run_function = fit.files["model.c"].partition("int model_run(")[2]
    return re.findall(r"\bop_\w+", run_function.partition("\n}")[0])


for source, each in {"PyTorch": from_pytorch, "ONNX": from_onnx}.items():
    print(f"{source:8} {each.cycles:,} estimated cycles: {', '.join(kernels(each))}")
# sphinx_gallery_start_ignore
assert kernels(from_pytorch) == kernels(from_onnx)
assert any("lstm" in kernel for kernel in kernels(from_onnx))
assert from_pytorch.cycles == from_onnx.cycles
# sphinx_gallery_end_ignore

# %%
# Both builds call the same :term:`kernels <kernel>`, and take the same number of
# estimated :term:`cycles`. ONNX
# :doc:`stores the gates in another order <1b_onnx_gates>`, but optrail restores
# PyTorch's order when it reads the file. ``optrail.from_onnx`` returns the file as a
# PyTorch module, so we can compare the weights.

import onnx

imported, _ = optrail.from_onnx("lstm.onnx")
graph = onnx.load("lstm.onnx").graph
(lstm_node,) = [node for node in graph.node if node.op_type == "LSTM"]
(stored,) = [
    tensor for tensor in graph.initializer if tensor.name == lstm_node.input[1]
]

input_weights = {
    "PyTorch": model.lstm.weight_ih_l0.detach().numpy(),
    "the file": onnx.numpy_helper.to_array(stored)[0],
    "imported": next(imported.parameters()).numpy(),
}
for source, weights in input_weights.items():
    print(f"{source:8}", *(f"{gate[0, 0]:+.3f}" for gate in np.split(weights, 4)))
# sphinx_gallery_start_ignore
assert np.array_equal(input_weights["PyTorch"], input_weights["imported"])
assert not np.array_equal(input_weights["PyTorch"], input_weights["the file"])
# sphinx_gallery_end_ignore

# %%
# Each row has the first weight of each :term:`gate`. The file has the output gate
# second, where PyTorch has it last. The imported module has PyTorch's order again.
#
# :doc:`ONNX files </onnx>` lists the operators that optrail takes, and what to do about
# a file that it refuses.
