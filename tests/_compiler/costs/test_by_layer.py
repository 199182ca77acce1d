"""What each layer takes, as `fit` reports it."""

import json
import re

import pytest
import torch
from support import Function
from torch import nn

import optrail
from optrail._fit.layer_table import layer_table

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fit():
    """The convolution keeps a long history, and the GRU has the weights."""
    torch.manual_seed(0)
    model = Function(
        lambda s, x: s.head(s.gru(s.conv(nn.functional.pad(x, (300, 0))).mT)[0]),
        conv=nn.Conv1d(2, 4, 2, dilation=300),
        gru=nn.GRU(4, 32, batch_first=True),
        head=nn.Linear(32, 2),
    )
    example = (torch.randn(1, 2, 20),)
    limits = {"ram": "1K", "tolerance": 1}
    return optrail.fit(model.eval(), example, stream=True, weights="int8", **limits)


def test_the_rows_add_up_to_the_totals(fit):
    report = json.loads(fit.to_json())
    assert [row["name"] for row in report["layers"]] == [row.name for row in fit.layers]
    for figure in ("cycles", "flash_bytes", "ram_bytes"):
        amounts = [row[figure] for row in report["layers"]]
        assert sum(amounts) == report[figure] and min(amounts) >= 0


def test_each_layer_has_its_own_weights_state_and_cycles(fit):
    rows = {row.name.split()[0]: row for row in fit.layers}
    conv, gru, head = rows["conv"], rows["gru"], rows["head"]
    assert [row.weights for row in (conv, gru, head)] == ["float32", "int8", "float32"]
    assert head.flash_bytes == 4 * (32 * 2 + 2) and conv.ram_bytes >= 4 * 2 * 300
    assert 3 * 32 * 36 < gru.flash_bytes < 1.5 * 3 * 32 * 36
    in_gru = ("op_product_int8", "op_quantize", "op_gru_gates_rough")
    assert 1 < gru.cycles / sum(fit.profile[name] for name in in_gru) < 1.05
    assert fit.layers[-1].name == "shared" and fit.layers[-1].cycles < 100


def test_the_report_blames_the_layer_that_holds_the_state(fit):
    assert "starting with `conv (Conv1d)`" in fit.advice[-1]
    assert re.search(r"\ngru \(GRU\) +int8 +[\d,]+ +[\d,]+ +[\d,]+\n", str(fit))
    shares = re.findall(r'optrail-bar" style="--share: ([\d.]+)%', fit._repr_html_())
    assert sum(map(float, shares)) == pytest.approx(300, abs=1)


def test_many_small_layers_share_a_row():
    layers = [optrail.LayerCost(f"layer {n}", n, 1, 0, None) for n in range(30)]
    rows = layer_table([*layers, optrail.LayerCost("shared", 1, 900, 8, None)]).rows
    assert [row[0] for row in rows[-3:]] == ["layer 29", "19 other layers", "shared"]
    assert sum(row[2].amount for row in rows) == sum(range(30)) + 1
