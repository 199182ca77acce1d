"""ONNX's own node tests, from its wheel: each is right or refused."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from support import ROOT, Function
from toolchain import OnHost

import optrail
from optrail._compiler.errors import Refused
from optrail._onnx.importing import imported
from optrail._onnx.operators import CONVERTERS

pytestmark = pytest.mark.slow
FOLDER = Path(onnx.__file__).parent / "backend/test/data/node"
TAKEN = {*CONVERTERS, "If", "Loop"}
#: Refusals of a file as a whole, for the types of its inputs.
OTHER_TYPES = r"the input `\w+` is (no tensor|u?int\d+|string|float\d\w+|complex\d+),"


def arrays(test, role):
    paths = sorted(
        (FOLDER / test / "test_data_set_0").glob(f"{role}_*.pb"),
        key=lambda path: int(path.stem.partition("_")[2]),
    )
    found = [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]
    is_float = [it.dtype.name in ("float16", "bfloat16", "float64") for it in found]
    with np.errstate(over="ignore"):
        return [
            array.astype(np.float32) if cast else array
            for array, cast in zip(found, is_float, strict=True)
        ]


def module_and_inputs(test, with_weights):
    """With weights, each input but the first is a constant, as in a real file."""
    model = onnx.load(FOLDER / test / "model.onnx")
    ports = list(model.graph.input)
    if with_weights and all(port.type.HasField("tensor_type") for port in ports):
        for number, port in list(enumerate(ports))[1:]:
            weight = onnx.load_tensor(
                FOLDER / test / f"test_data_set_0/input_{number}.pb"
            )
            weight.name = port.name
            model.graph.initializer.append(weight)
    module, example = imported(model, test, None, None)
    return module, [torch.tensor(x) for x in arrays(test, "input")[: len(example)]]


def assert_expected(test, outputs):
    is_half = re.search("float16", test, re.IGNORECASE)
    for actual, expected in zip(outputs, arrays(test, "output"), strict=True):
        actual = np.asarray(actual)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        scale = np.abs(np.nan_to_num(expected.astype(float), posinf=0, neginf=0))
        rtol = 1e-2 if is_half else 1e-3
        atol = 1e-5 * scale.max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def outcome(test, with_weights):
    try:
        module, inputs = module_and_inputs(test, with_weights)
    except optrail.InputError as error:
        is_refusal = isinstance(error, Refused) or re.match(OTHER_TYPES, str(error))
        return "refused" if is_refusal else f"fails: {error}"
    try:
        outputs = module(*inputs)
        assert_expected(test, outputs if isinstance(outputs, tuple) else [outputs])
    except Exception as error:
        return f"wrong: {error!r:.400}"
    return "right"


@pytest.fixture(scope="module")
def outcomes():
    """For each test of one node that we take: its operator, and both outcomes."""
    found = {}
    for folder in sorted(FOLDER.iterdir()):
        nodes = onnx.load(folder / "model.onnx").graph.node
        if len(nodes) == 1 and nodes[0].op_type in TAKEN:
            both = {
                outcome(folder.name, with_weights) for with_weights in (False, True)
            }
            found[folder.name] = nodes[0].op_type, both
    return found


def test_each_is_right_or_refused(outcomes):
    others = {test: both - {"right", "refused"} for test, (_, both) in outcomes.items()}
    assert {test: faults for test, faults in others.items() if faults} == {}


def test_each_operator_has_a_test_that_is_right(outcomes):
    right = {operator for operator, both in outcomes.values() if "right" in both}
    # ONNX's tests of these have a sequence as a port, or the trip count as an input.
    assert all("Sequence" in operator for operator in TAKEN - right - {"Loop"})


@pytest.mark.pinned
def test_the_docs_give_the_count_and_the_operators(outcomes):
    page = " ".join((ROOT / "docs/onnx.md").read_text().split())
    right = sum("right" in both for _, both in outcomes.values())
    assert (
        f"onnx {onnx.__version__} has {len(outcomes)} node tests for these "
        f"{len(TAKEN)} operators. The import gives the expected result in {right}, "
        f"and refuses the other {len(outcomes) - right}."
    ) in page
    table = page.partition("## Operators")[2].partition("onnx 1.")[0]
    assert set(re.findall(r"`(\w+)`", table)) >= TAKEN


THROUGH_C = """
    lstm_with_peepholes gru_batchwise simple_rnn_with_initial_bias
    conv_with_autopad_same
    convtranspose_pads averagepool_2d_same_upper maxpool_2d_same_lower batchnorm_example
    prelu_broadcast layer_normalization_2d_axis1 gemm_all_attributes slice_neg_steps
    scatternd gather_negative_indices reflect_pad resize_upsample_scales_linear
    softmax_axis_1 reduce_l2_keep_dims_example cumsum_1d_reverse_exclusive stft
"""


def test_a_sample_is_right_in_plain_c(tmp_path):
    tests = [f"test_{name}" for name in THROUGH_C.split()]
    modules, inputs = zip(
        *(module_and_inputs(test, True) for test in tests), strict=True
    )
    args = [x for (x,) in inputs]

    def side_by_side(self, *xs):
        return [module(x) for module, x in zip(self.parts, xs, strict=True)]

    model = Function(side_by_side, parts=torch.nn.ModuleList(modules))
    optrail.fit(model, tuple(args), runtime="c", output=tmp_path / "firmware")
    firmware = OnHost(tmp_path / "firmware")
    outputs = [[np.zeros_like(y) for y in arrays(test, "output")] for test in tests]
    buffers = [y for ys in outputs for y in ys]
    assert firmware.call("init") == 0
    assert firmware.call("run", *(x.numpy() for x in args), *buffers) == 0
    for test, ys in zip(tests, outputs, strict=True):
        assert_expected(test, ys)
