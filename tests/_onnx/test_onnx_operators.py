"""Settings that ONNX's node tests leave out, against ONNX Runtime."""

import numpy as np
import onnx_models
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import TensorProto
from onnx_models import graph, node, on_onnx_runtime, random, saved

import optrail
from optrail._compiler.errors import Refused

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("onnx") / "model.onnx"


def assert_as_onnx_runtime(path):
    model, args = optrail.from_onnx(path)
    outputs = model(*args)
    outputs = outputs if isinstance(outputs, tuple) else [outputs]
    for actual, expected in zip(outputs, on_onnx_runtime(path, *args), strict=True):
        torch.testing.assert_close(actual, torch.tensor(expected), atol=2e-5, rtol=1e-4)


def recurrent(path, kind, has=(), lengths=None, batch=2, **attributes):
    """``has`` names the optional inputs. It takes 5 steps of 3, and has 4 units."""
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    width = 4 * GATES[kind]
    weights = {"W": random(ways, width, 3), "R": random(ways, width, 4)}
    weights |= {"B": random(ways, 2 * width), "P": random(ways, 12)}
    weights["lengths"] = np.array(lengths or [5] * batch, np.int32)
    inputs = {"x": [5, batch, 3], "h": [ways, batch, 4], "c": [ways, batch, 4]}
    if attributes.get("layout"):
        inputs = {name: [batch, shape[0], shape[2]] for name, shape in inputs.items()}
    optional = (
        ["B", "lengths", "h", "c", "P"] if kind == "LSTM" else ["B", "lengths", "h"]
    )
    names = ["x", "W", "R", *(name if name in has else "" for name in optional)]
    outputs = ["y", "last_h", "last_c"] if kind == "LSTM" else ["y", "last_h"]
    layer = node(
        kind,
        ",".join(names),
        ",".join(outputs),
        name="layer",
        hidden_size=4,
        **attributes,
    )
    inputs, weights = (
        {k: v for k, v in it.items() if k in names} for it in (inputs, weights)
    )
    return saved(path, [layer], inputs, outputs, weights)


@st.composite
def recurrent_settings(draw):
    kind = draw(st.sampled_from(list(GATES)))
    way = draw(st.sampled_from(["forward", "reverse", "bidirectional"]))
    chosen = {"kind": kind, "direction": way}
    chosen["has"] = draw(st.sets(st.sampled_from(["B", "lengths", "h", "c", "P"])))
    if kind == "GRU":
        chosen["linear_before_reset"] = draw(st.integers(0, 1))
    if draw(st.booleans()):
        chosen["clip"] = 0.4
    if draw(st.booleans()):
        count = {"LSTM": 3, "GRU": 2, "RNN": 1}[kind] * (
            2 if way == "bidirectional" else 1
        )
        functions = st.sampled_from(
            ["Sigmoid", "Tanh", "Relu", "HardSigmoid", "Softsign"]
        )
        names = chosen["activations"] = draw(
            st.lists(functions, min_size=count, max_size=count)
        )
        # ONNX Runtime's RNN has an alpha for each direction, whether it is used or not.
        hard = count if kind == "RNN" else names.count("HardSigmoid")
        if hard:
            chosen |= {
                "activation_alpha": [0.3] * hard,
                "activation_beta": [0.4] * hard,
            }
    return chosen


@given(recurrent_settings())
@settings(max_examples=150)
def test_every_setting_of_a_recurrent_node(path, chosen):
    assert_as_onnx_runtime(recurrent(path, **chosen))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "attributes", "calls"),
    [
        ("LSTM", {"direction": "bidirectional", "layout": 1}, "op_lstm"),
        ("GRU", {"direction": "reverse", "linear_before_reset": 1}, "op_gru"),
        (
            "GRU",
            {"linear_before_reset": 0, "batch": 1},
            "op_sigmoid_gates op_rnn_gates",
        ),
    ],
)
def test_a_recurrent_node_is_a_loop_around_a_fused_cell(path, kind, attributes, calls):
    fit = optrail.fit(recurrent(path, kind, ["B", "h", "c"], **attributes))
    assert (fit.runtime, fit.reference) == ("c", "onnxruntime")
    assert fit.max_abs_error < 1e-5
    assert all(kernel in fit.files["model.c"] for kernel in calls.split())
    assert f"`layer ({kind})` a loop of 5 steps" in " ".join(fit.changes)
    assert any("transposes" in it for it in fit.warnings) == ("layout" in attributes)


@pytest.mark.slow
def test_a_cell_that_pytorch_lacks_streams_and_lowers_as_it_is(path):
    recurrent(path, "LSTM", ["B", "P"], batch=1, clip=0.5)
    assert optrail.fit(path, stream=True).hop == 1
    assert optrail.inspect(path).blocked_at is None


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"has": ["lengths"], "lengths": [5, 3]}, "`sequence_lens` are not all"),
        ({"input_forget": 1}, "input_forget=1"),
        ({"activations": ["Sigmoid", "Tanh", "ThresholdedRelu"]}, "ThresholdedRelu"),
    ],
)
def test_a_recurrent_setting_is_never_dropped(path, attributes, cause):
    with pytest.raises(Refused, match=f"`layer \\(LSTM\\)`: .*{cause}"):
        optrail.from_onnx(recurrent(path, "LSTM", **attributes))


def numbers(low, high, count):
    return st.lists(st.integers(low, high), min_size=count, max_size=count)


@given(st.data())
@settings(max_examples=200)
def test_every_window(path, data):
    operator = data.draw(
        st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    )
    rank = data.draw(st.integers(1, 2))
    kernel, strides = data.draw(numbers(2, 4, rank)), data.draw(numbers(1, 2, rank))
    attributes = {"kernel_shape": kernel, "strides": strides}
    if rule := data.draw(
        st.sampled_from(["", "", "SAME_UPPER", "SAME_LOWER", "VALID"])
    ):
        attributes["auto_pad"] = rule
    else:
        attributes["pads"] = [
            data.draw(st.integers(0, size - 1)) for size in kernel * 2
        ]
        if operator != "AveragePool":
            attributes["dilations"] = data.draw(numbers(1, 2, rank))
        if "Pool" in operator:
            attributes["ceil_mode"] = data.draw(st.integers(0, 1))
    if operator == "AveragePool":
        attributes["count_include_pad"] = data.draw(st.integers(0, 1))
    weights = {}
    if "Conv" in operator:
        groups = attributes["group"] = data.draw(st.integers(1, 2))
        weights = {"w": random(4, 4 // groups, *kernel), "b": random(4)}
    layer = node(operator, ",".join(["x", *weights]), "y", **attributes)
    shape = [2, 4, *data.draw(numbers(8, 11, rank))]
    assert_as_onnx_runtime(saved(path, [layer], {"x": shape}, ["y"], weights, opset=22))


@given(st.integers(-8, 8), st.integers(-8, 8), st.integers(-3, 3))
def test_every_slice(path, start, end, step):
    assume(step)
    weights = {"start": [start], "end": [end], "axis": [-1], "step": [step]}
    cut = node("Slice", "x,start,end,axis,step", "y")
    assert_as_onnx_runtime(saved(path, [cut], {"x": [2, 5]}, ["y"], weights))


@pytest.mark.parametrize(
    ("indices", "is_a_block"),
    [
        ([[1, 1], [1, 2], [2, 1], [2, 2]], True),
        ([[-1, 0], [-1, 1]], True),
        ([[1, 1], [2, 1], [1, 2], [2, 2]], False),
        ([[0, 0], [0, 2]], False),
    ],
)
def test_a_scatter_to_a_block_is_a_write_to_slices(path, indices, is_a_block):
    inputs = {"x": [3, 4, 2], "new": [len(indices), 2]}
    saved(path, [node("ScatterND", "x,at,new", "y")], inputs, ["y"], {"at": indices})
    assert_as_onnx_runtime(path)
    program = torch.export.export(*optrail.from_onnx(path))
    assert ("index_put" not in str(program.graph)) == is_a_block


def test_sequences_and_the_forms_of_opset_11(path):
    nodes = [
        node("Softmax", "x", "soft", axis=1),
        node("SplitToSequence", "soft", "parts", axis=1, keepdims=0),
        node("SequenceAt", "parts,last", "part"),
        node("ReduceSum", "part", "sum", axes=[1], keepdims=0),
        node("Unsqueeze", "sum", "column", axes=[-1]),
        node("SequenceConstruct", "column,part", "both"),
        node("ConcatFromSequence", "both", "y", axis=1),
    ]
    assert_as_onnx_runtime(
        saved(path, nodes, {"x": [2, 3, 4]}, ["y"], {"last": -1}, opset=11)
    )


def looping(path, steps, activation="Tanh"):
    """As tf2onnx writes a recurrent layer: a counter, and weights that are carried."""
    step = [
        node("Gather", "x,step", "sample"),
        node("MatMul", "h,weights", "product"),
        node("Add", "sample,product", "sum"),
        node(activation, "sum", "next_h", name="activation"),
        node("Identity", "next_h", "y"),
        node("Identity", "weights", "next_weights"),
        node("Less", "step,last", "goes_on"),
    ]
    inputs = {"step": (TensorProto.INT64, []), "is_on": (TensorProto.BOOL, [])}
    inputs |= {"h": [1, 3], "weights": [3, 3]}
    body = graph(step, inputs, ["goes_on", "next_h", "next_weights", "y"])
    body.output[0].type.tensor_type.elem_type = TensorProto.BOOL
    loop = node(
        "Loop", f"{steps},yes,zeros,w", "last_h,last_w,ys", name="loop", body=body
    )
    weights = {"many": 99, "last": 4, "yes": True, "w": random(3, 3)}
    weights["zeros"] = np.zeros((1, 3), np.float32)
    inputs = {"x": [5, 1, 3], "count": (TensorProto.INT64, [])}
    if steps != "count":
        del inputs["count"]
    return saved(path, [loop], inputs, ["ys", "last_h"], weights)


@pytest.mark.slow
def test_a_loop_of_a_known_length_is_rolled_up_again(path):
    fit = optrail.fit(looping(path, "many"))
    assert fit.max_abs_error < 1e-5 and "a loop of 5 steps" in " ".join(fit.changes)


def test_what_is_refused_in_a_loop(path):
    with pytest.raises(Refused, match="depends on the data.*--set count=VALUE"):
        optrail.from_onnx(looping(path, "count"))
    with pytest.raises(Refused, match=r"has 1 node .*`activation \(Hardmax\)`"):
        optrail.from_onnx(looping(path, "many", "Hardmax"))


def branching(path, condition, inputs, other_arm="Neg"):
    """``x @ w`` where the condition holds, with ``w`` inside that arm."""
    arms = {
        "then_branch": graph(
            [node("MatMul", "x,w", "a")], {}, ["a"], {"w": random(4, 4)}
        ),
        "else_branch": graph([node(other_arm, "x", "b", name="other")], {}, ["b"]),
    }
    nodes = [*condition, node("If", "is_so", "y", **arms)]
    weights = {"zero": np.float32(0), "four": 4}
    return saved(path, nodes, {"x": [1, 4], **inputs}, ["y"], weights)


@pytest.mark.slow
def test_an_if_on_data_is_a_cond(path):
    condition = [node("ReduceSum", "x", "sum"), node("Greater", "sum,zero", "is_so")]
    fit = optrail.fit(branching(path, condition, {}))
    assert fit.runtime == "c" and "} else {" in fit.files["model.c"]
    for x in (np.ones((1, 4), np.float32), -np.ones((1, 4), np.float32)):
        (expected,) = on_onnx_runtime(path, x)
        np.testing.assert_allclose(fit.emulator().run(x), expected, atol=1e-6)
    assert optrail.inspect(path).blocked_at is None


@pytest.mark.slow
def test_an_if_on_an_integer_input_suggests_setting_it(path):
    condition = [node("Equal", "mode,four", "is_so")]
    fit = optrail.fit(branching(path, condition, {"mode": (TensorProto.INT64, [])}))
    assert any("--set mode=VALUE" in warning for warning in fit.warnings)


def test_an_if_on_a_shape_or_a_set_input_takes_one_arm(path):
    on_a_shape = [node("Size", "x", "size"), node("Equal", "size,four", "is_so")]
    assert_as_onnx_runtime(branching(path, on_a_shape, {}, "Hardmax"))
    on_an_input = [node("Equal", "mode,four", "is_so")]
    branching(path, on_an_input, {"mode": (TensorProto.INT64, [])}, "Hardmax")
    with pytest.raises(Refused, match=r"`other \(Hardmax\)`.*--set mode=VALUE"):
        optrail.from_onnx(path)
    model, (x,) = optrail.from_onnx(path, set={"mode": 4})
    torch.testing.assert_close(model(x), x @ torch.tensor(onnx_models.random(4, 4)))
