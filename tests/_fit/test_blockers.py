"""A refusal names all that stops the model, and only advice that `fit` can take."""

import re
import runpy

import pytest
import torch
from torch import nn

import optrail
from optrail._base import versions

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


class Several(nn.Module):
    def forward(self, x):
        x = x.cumprod(0)
        x = x.sort().values
        return torch.fft.rfft(x).abs()


def refusal(model, **options):
    with pytest.raises(optrail.InputError) as caught:
        optrail.fit(model, (torch.randn(7),), **options)
    text = str(caught.value)
    assert "EdgeCompileConfig" not in text and "--kernels optimized" not in text
    return text


@pytest.mark.parametrize("runtime", ["c", None])
def test_every_blocker_is_named_with_its_line(runtime):
    text = refusal(Several(), runtime=runtime)
    for operator, code in (
        ("cumprod", "cumprod"),
        ("sort", "sort"),
        ("_fft_r2c", "rfft"),
    ):
        assert re.search(
            rf"aten::{operator}\S* at test_blockers.py:\d+ \(`[^`]*{code}", text
        )


def test_an_operator_that_stops_the_lowering_hides_no_other():
    class Inverse(nn.Module):
        def forward(self, x):
            x = x.sort().values
            return torch.linalg.inv(x[:4].view(2, 2)).tanh()

    text = refusal(Inverse(), runtime="c")
    named = re.findall(r"aten::(\w+)\S* at test_blockers.py:\d+", text)
    assert named == ["sort", "linalg_inv_ex"]


def test_a_custom_operator_is_named_beside_the_others():
    torch.library.define("blockers::triple", "(Tensor x) -> Tensor")
    torch.library.impl("blockers::triple", "CPU", lambda x: x * 3)
    torch.library.register_fake("blockers::triple", torch.empty_like)

    class Triple(nn.Module):
        def forward(self, x):
            return torch.ops.blockers.triple(x.sort().values)

    named = re.findall(r"(\w+::\w+) at test_blockers", refusal(Triple(), runtime="c"))
    assert named == ["aten::sort", "blockers::triple"]


def test_the_users_line_is_named_and_not_a_librarys(tmp_path):
    library = tmp_path / "site-packages" / "layers.py"
    library.parent.mkdir()
    library.write_text(
        "import torch\n"
        "class Sorter(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return x.sort().values\n"
    )

    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.sorter = runpy.run_path(str(library))["Sorter"]()

        def forward(self, x):
            return self.sorter(x)

    text = refusal(Wrapper(), runtime="c")
    assert "(`return self.sorter(x)`)" in text and "layers.py" not in text


def test_a_spectrum_is_pointed_to_the_runtime_that_has_it():
    class Spectrum(nn.Module):
        def forward(self, x):
            return torch.fft.rfft(x[:4]).abs()

    if versions.at_least("executorch", (1, 6)):  # It has a portable FFT.
        fit = optrail.fit(Spectrum(), (torch.randn(6),), runtime="executorch")
        assert fit.max_abs_error < 1e-5
    else:
        assert "Plain C can run the model" in refusal(Spectrum(), runtime="executorch")
    assert optrail.fit(Spectrum(), (torch.randn(6),)).runtime == "c"


def test_a_dynamically_quantized_lstm_is_pointed_to_int8_weights():
    model, x = nn.Sequential(nn.LSTM(16, 16)).eval(), torch.randn(3, 1, 16)
    packed = torch.ao.quantization.quantize_dynamic(model, {nn.LSTM})
    with pytest.raises(
        optrail.InputError, match="float model, and add `--weights int8`"
    ):
        optrail.fit(packed, (x,), runtime="c")
    fit = optrail.fit(model, (x,), weights="int8")
    assert fit.fits is None and "2,048 weights as int8" in fit.changes[-1]
