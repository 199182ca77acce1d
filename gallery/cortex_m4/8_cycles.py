"""
Where the cycles go
===================

This page finds out where a model's firmware spends its time on a Cortex-M4, and then
makes the firmware faster. Most of the time goes into multiplying by weights. With the
weights stored as integers, a call takes about 60% as many cycles and the firmware needs
less flash, at the price of a small error. The last section says
:ref:`how to choose between float32, int16 and int8 <weight-format>`.

The model is the activity classifier from :doc:`7_your_model`: a convolution, a batch
norm, a GRU and a linear layer. All :term:`cycles` here are estimates from an emulator.
"""

# %%
# Find the costly layer
# ---------------------
# The classifier is :term:`streamed <streaming>`: each call of the firmware takes two
# :term:`time steps <time step>` of input and advances the GRU once. The result of
# ``optrail.fit`` has a list, ``layers``, of what each layer takes in such a call. The
# command line prints the same figures under the title "What each layer takes".

import optrail
from optrail.guide import Table, quiet, show

quiet()

model = optrail.example.trained_classifier()
x, labels = optrail.example.basic_motions("test")
options = {"stream": True, "data": (x, labels), "compiler": "zig"}

in_float = optrail.fit(model, (x[:1],), **options)
rows = [(it.name, it.cycles, it.flash_bytes, it.ram_bytes) for it in in_float.layers]
headers = ["Layer", "Estimated cycles", "Flash, bytes", "RAM, bytes"]
show(Table(headers, rows, title="One call with float weights, at -O2"))
# sphinx_gallery_start_ignore
names = [layer.name.split()[0] for layer in in_float.layers]
assert names == ["conv", "gru", "head", "shared"] and in_float.hop == 2
totals = [in_float.cycles, in_float.flash_bytes, in_float.ram_bytes]
assert [sum(row[column] for row in rows) for column in (1, 2, 3)] == totals
assert 0.85 < in_float.layers[1].cycles / in_float.cycles < 0.95
assert in_float.layers[1].flash_bytes > 0.75 * in_float.flash_bytes
# sphinx_gallery_end_ignore

# %%
# The GRU takes about nine tenths of the cycles and most of the flash, so it is the
# layer to work on. Each column adds up to the firmware's total. A layer's flash is its
# weights, and the row ``shared`` has what belongs to no single layer, such as the code
# and the stack. The batch norm has no row, because ``fit`` merged it into the
# convolution's weights.
#
# Find the costly function
# ------------------------
# The result also has a ``profile``, which divides the same cycles among the firmware's
# C functions. Here are the five that take the most.


def show_profile(fit):
    rows = [
        (f"`{name}`", n, f"{n / fit.cycles:.0%}") for name, n in fit.profile.items()
    ]
    show(Table(["Function", "Cycles at -O2", "Share"], rows[:5]))


show_profile(in_float)

weights = sum(w.numel() for w in model.parameters() if w.dim() > 1)
products = sum(n for name, n in in_float.profile.items() if "product" in name)
print(f"{products:,} cycles for {weights:,} weights: {products / weights:.1f} each")
# sphinx_gallery_start_ignore
assert sum(in_float.profile.values()) == in_float.cycles
assert list(in_float.profile)[:2] == ["op_product16", "op_gru_gates"]
assert products > 0.75 * in_float.cycles and 3 < products / weights < 3.6
# sphinx_gallery_end_ignore

# %%
# ``op_product16`` multiplies a layer's input by its weights, and computes 16 outputs at
# a time. ``op_gru_gates`` does the rest of the GRU's work: it looks up each sigmoid and
# tanh in a table, and updates the :term:`state`. ``op_product4`` computes four outputs
# at a time, ``op_copy`` moves values within RAM, and ``op_relu`` is the ReLU.
#
# The products take a little over three cycles for each weight. Float code cannot do
# much better, because the M4 needs one cycle to load a weight, one to multiply by it,
# and one to add the result.
#
# Store the weights as integers
# -----------------------------
# Integers get past that limit. One 32-bit load brings two 16-bit weights, and one
# instruction, ``SMLAD``, multiplies and adds both of them. Rounding the weights to
# integers is called :term:`quantization`. Ask for it with the argument ``weights``, or
# with ``--weights`` on the command line. Here is the profile with int16 weights.

fits = {"float32": in_float}
for name in ("int16", "int8"):
    fits[name] = optrail.fit(model, (x[:1],), weights=name, **options)
show_profile(fits["int16"])
# sphinx_gallery_start_ignore
assert set(list(fits["int16"].profile)[:5]) > {
    "op_product_int16",
    "op_gru_gates_rough",
    "op_product16",
    "op_quantize",
}
formats = [layer.weights for layer in fits["int16"].layers]
assert formats == ["float32", "int16", "float32", None]
assert model.conv.weight.numel() == 576
assert 0.55 < fits["int16"].cycles / in_float.cycles < 0.65
# sphinx_gallery_end_ignore

# %%
# The GRU now uses ``op_product_int16``. An integer product needs integer inputs too, so
# ``op_quantize`` first rounds the layer's input to 16 bits. It chooses the scale from
# the values in each call, so you do not have to supply calibration data.
# ``op_gru_gates_rough`` is a faster and less exact form of ``op_gru_gates``.
#
# The GRU's state stays in float. So does any layer with fewer than 1,024 weights,
# because rounding so few weights would save less flash than the integer code takes. The
# convolution has 576 weights, which is why ``op_product16`` is still in the profile.
#
# .. _weight-format:
#
# Choose a weight format
# ----------------------
# The table compares the three formats on the classifier's test recordings. The error is
# the largest difference between a class's score in the firmware and in PyTorch. The
# chart divides the cycles and the flash among the layers.

import matplotlib.pyplot as plt

rows = [
    (name, f.flash_bytes, f.cycles, f"{f.max_abs_error:.0e}", f"{f.data.accuracy:.1%}")
    for name, f in fits.items()
]
headers = ["Weights", "Flash, bytes", "Estimated cycles", "Largest error", "Accuracy"]
show(Table(headers, rows, title="The classifier in each format, at -O2"))

panels = {"Estimated cycles per call": "cycles", "Flash, bytes": "flash_bytes"}
fig, axes = plt.subplots(2, figsize=(5.2, 4), layout="constrained")
for ax, (title, figure) in zip(axes, panels.items(), strict=True):
    for name, fit in fits.items():
        left = 0
        for number, layer in enumerate(fit.layers):
            ax.barh(name, getattr(layer, figure), left=left, color=f"C{number}")
            left += getattr(layer, figure)
    ax.set_title(title, loc="left")
    ax.invert_yaxis()
fig.legend([it.name for it in in_float.layers], loc="outside lower center", ncols=2)
show(fig)
# sphinx_gallery_start_ignore
_, half, byte = fits.values()
assert all(fit.data.agreement == 1 for fit in fits.values())
assert 0.9 < byte.cycles / half.cycles < 1
assert 0.6 < half.flash_bytes / in_float.flash_bytes < 0.72
assert 0.4 < byte.flash_bytes / in_float.flash_bytes < 0.5
assert half.layers[-1].flash_bytes > in_float.layers[-1].flash_bytes
assert 10 * half.max_abs_error < byte.max_abs_error
# sphinx_gallery_end_ignore

# %%
# All three formats make the same decisions here, so they have the same accuracy. int16
# needs about two thirds of the flash of float32, and int8 less than half. The flash
# does not fall to a half and a quarter, because the small layers stay in float and the
# integer code takes flash too.
#
# int8 is hardly faster than int16, because the M4 must unpack the bytes to 16 bits
# before it can multiply them. And int8's error is over ten times as large as int16's.
# So choose in this order:
#
# 1. Keep **float32** if the firmware fits and is fast enough. Its results are the
#    closest to PyTorch's.
# 2. Choose **int16** if you need more speed, or somewhat less flash.
# 3. Choose **int8** if flash is still too small. int8 also helps if the flash is slow,
#    because there are half as many bytes of weights to read. The cycles above leave out
#    :term:`wait states`, the time spent waiting for the flash. Give ``--mhz``, and the
#    report adds them to the time of a call.
#
# You do not have to try each format yourself. If the firmware misses a limit that you
# gave, ``fit`` tries the other formats, and names the most accurate one that meets the
# limit. Whichever you choose, check it on :ref:`your own data <your-data>`.
#
# :ref:`Integer weights <integer-weights>` has the exact rules for which layers are
# rounded. :doc:`Measurements </measurements>` compares optrail with other tools in each
# format, on other models. These formats are for plain C; under ExecuTorch, int8 takes
# :doc:`a different route <4_int8>`. The next tutorial
# :doc:`runs a forecaster in int8 on raw sensor readings <9_forecast>`.
