"""
Where the cycles go
===================

Most of a step is multiplying by weights. Store them as integers and the step takes
about 60% of the time, in far less flash. This page measures that on the classifier
from :doc:`7_your_model`, and what it costs in accuracy.
"""

# %%
# Profile one step
# ----------------
# :term:`Streamed <streaming>`, a call takes two samples and gives the GRU one step.
# ``profile`` has the modelled :term:`cycles` of each C function in that call.

import optrail
from optrail.guide import Table, quiet, show

quiet()

model = optrail.example.trained_classifier()
x, labels = optrail.example.basic_motions("test")
options = {"stream": True, "data": (x, labels), "compiler": "zig"}


def show_profile(fit):
    rows = [
        (f"`{name}`", n, f"{n / fit.cycles:.0%}") for name, n in fit.profile.items()
    ]
    show(Table(["Function", "Cycles", "Share"], rows[:5]))


in_float = optrail.fit(model, (x[:1],), **options)
show_profile(in_float)

weights = sum(w.numel() for w in model.parameters() if w.dim() > 1)
products = sum(n for name, n in in_float.profile.items() if "product" in name)
print(f"{weights:,} weights, {products / weights:.1f} cycles each")
# sphinx_gallery_start_ignore
assert in_float.hop == 2 and sum(in_float.profile.values()) == in_float.cycles
assert list(in_float.profile)[:2] == ["op_product16", "op_gru_gates"]
assert products > 0.75 * in_float.cycles and 3 < products / weights < 3.6
# sphinx_gallery_end_ignore

# %%
# ``op_product16`` multiplies by the weights, 16 outputs at a time. Each weight must be
# loaded, multiplied and added, and the M4 takes a cycle for each, so floats cannot go
# below three. ``op_gru_gates`` is the rest of the GRU: it looks up each sigmoid and
# tanh in a table, and updates the state.
#
# Store the weights as integers
# -----------------------------
# One load brings two 16-bit weights, and one instruction, ``SMLAD``, multiplies and
# adds both. Ask for that :term:`quantization` with ``weights``, or ``--weights`` on the
# command line.

fits = {"float32": in_float}
for name in ("int16", "int8"):
    fits[name] = optrail.fit(model, (x[:1],), weights=name, **options)
show_profile(fits["int16"])
# sphinx_gallery_start_ignore
assert {"op_product_int16", "op_quantize", "op_product16"} < set(fits["int16"].profile)
assert 0.55 < fits["int16"].cycles / in_float.cycles < 0.65
# sphinx_gallery_end_ignore

# %%
# ``op_quantize`` rounds the layer's input to 16 bits, with a scale that it finds anew
# on every call. So there is nothing to calibrate. The state stays in float, and so do
# layers of under 1,024 weights, such as the convolution here.
#
# Compare the formats
# -------------------

import matplotlib.pyplot as plt

panels = {
    "Cycles a step": (lambda fit: fit.cycles, "{:,.0f}"),
    "Flash, bytes": (lambda fit: fit.flash_bytes, "{:,.0f}"),
    "Accuracy on the test recordings": (lambda fit: fit.data.accuracy, "{:.1%}"),
    "Largest error in a class's score": (lambda fit: fit.max_abs_error, "{:.0e}"),
}
fig, axes = plt.subplots(len(panels), figsize=(5.2, 5.6), layout="constrained")
for ax, (title, (figure, style)) in zip(axes, panels.items(), strict=True):
    bars = ax.barh(list(fits), [figure(fit) for fit in fits.values()])
    ax.bar_label(bars, fmt=style, padding=4)
    ax.set_title(title, loc="left")
    ax.set_xticks([])
    ax.margins(x=0.2)
    ax.invert_yaxis()
show(fig)
# sphinx_gallery_start_ignore
_, half, byte = fits.values()
assert all(fit.data.agreement == 1 for fit in fits.values())
assert 0.9 < byte.cycles / half.cycles < 1
assert byte.flash_bytes < half.flash_bytes < 0.7 * in_float.flash_bytes
assert 5 * half.max_abs_error < byte.max_abs_error
# sphinx_gallery_end_ignore

# %%
# All three make the same decisions here. int8 is hardly faster than int16, as its bytes
# must be unpacked, and it is much further from PyTorch. So choose int16 for speed, and
# int8 when flash is short or slow: these cycles leave out :term:`wait states`.
#
# If a limit is missed, ``fit`` tries the formats and names the most accurate one that
# meets it. :doc:`Measurements </measurements>` compares these figures with other tools.
# Next, :doc:`a forecaster in int8, on raw readings <9_forecast>`.
