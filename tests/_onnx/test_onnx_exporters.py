"""Files as exporters write them, and a published one, through to firmware."""

import json

import numpy as np
import pytest
import silero
import torch
from onnx import TensorProto
from onnx_models import SILERO, node, on_onnx_runtime, random, saved, session
from support import Function
from toolchain import OnHost
from torch import nn

import optrail

pytestmark = pytest.mark.slow


def tagger(layer):
    return Function(
        lambda self, x: self.head(self.rnn(x)[0]),
        rnn=layer(1, 3, batch_first=True),
        head=nn.Linear(3, 2),
    )


def causal_classifier(layer):
    def forward(self, x):
        features = self.norm(self.conv(nn.functional.pad(x, (2, 0)))).relu()
        return self.head(self.rnn(features.transpose(1, 2))[0][:, -1]).softmax(-1)

    rnn = layer(8, 8, num_layers=2, batch_first=True)
    parts = {
        "conv": nn.Conv1d(3, 8, 3),
        "norm": nn.BatchNorm1d(8),
        "head": nn.Linear(8, 4),
    }
    return Function(forward, rnn=rnn, **parts)


def cells_in_a_loop():
    """Exporters unroll these, and work out the first step's products of zeros."""

    def forward(self, x):
        h = None
        for sample in self.rnn(x)[0].unbind(1):
            h = self.cell(sample, h)
        return h

    return Function(forward, rnn=nn.RNN(2, 3, batch_first=True), cell=nn.GRUCell(3, 4))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("build", "layer", "shape", "time_axis"),
    [
        (tagger, nn.LSTM, (1, 6, 1), 1),
        (causal_classifier, nn.GRU, (1, 3, 12), 2),
        (causal_classifier, nn.LSTM, (1, 3, 12), 2),
    ],
)
def test_both_exporters_stream_as_quickly_as_the_original(
    build, layer, shape, time_axis, tmp_path
):
    torch.manual_seed(0)
    model, x = build(layer), torch.randn(shape)
    original = optrail.fit(model, (x,), stream=True)
    open_axis = {"input_names": ["x"], "dynamic_axes": {"x": {time_axis: "time"}}}
    for options in (
        {"dynamo": True},
        {"dynamo": False, "opset_version": 11, **open_axis},
    ):
        path = tmp_path / f"{options['dynamo']}.onnx"
        torch.onnx.export(model, (x,), path, verbose=False, **options)
        fit = optrail.fit(
            path, stream=True, shape=None if options["dynamo"] else {"x": shape}
        )
        assert (fit.runtime, fit.hop, fit.delay) == ("c", original.hop, original.delay)
        assert fit.cycles <= 1.1 * original.cycles
        # Only a file with an open time axis lets ONNX Runtime check a longer stream.
        assert any("no longer stream" in it for it in fit.warnings) == options["dynamo"]


@pytest.mark.filterwarnings("ignore")
def test_unrolled_steps_become_fused_cells_again(tmp_path):
    model, x = cells_in_a_loop(), torch.randn(1, 4, 2)
    torch.onnx.export(model, (x,), tmp_path / "m.onnx", dynamo=True, verbose=False)
    fit = optrail.fit(tmp_path / "m.onnx", stream=True)
    assert fit.cycles <= 1.1 * optrail.fit(model, (x,), stream=True).cycles


def keras_lstm(path):
    """As tf2onnx writes one: zeros from the batch's size, and transposes around."""
    nodes = [
        node("Shape", "input_1:0", "shape"),
        node("Cast", "shape", "float_shape", to=TensorProto.FLOAT),
        node("Slice", "float_shape,zero,one,zero", "float_batch"),
        node("Cast", "float_batch", "batch", to=TensorProto.INT32),
        node("Concat", "batch,units", "size", axis=0),
        node("Cast", "size", "long_size", to=TensorProto.INT64),
        node("Expand", "nothing,long_size", "zeros"),
        node("Unsqueeze", "zeros,zero", "first"),
        node("Transpose", "input_1:0", "x", perm=[1, 0, 2]),
        node(
            "LSTM",
            "x,W,R,B,,first,first",
            "all,h,c",
            hidden_size=4,
            direction="forward",
        ),
        node("Squeeze", "all,one", "ys"),
        node("Slice", "ys,last,end,zero", "last_y"),
        node("Squeeze", "last_y,zero", "y"),
        node("MatMul", "y,kernel", "sum"),
        node("Add", "sum,bias", "dense/BiasAdd:0"),
    ]
    weights = {"zero": [0], "one": [1], "last": [-1], "end": [2**31 - 1]}
    weights |= {"units": np.int32([4]), "nothing": np.float32(0)}
    weights |= {
        "W": random(1, 16, 3),
        "R": random(1, 16, 4),
        "B": np.zeros((1, 32), np.float32),
    }
    weights |= {"kernel": random(4, 2), "bias": random(2)}
    inputs = {"input_1:0": ["unk__1", "unk__2", 3]}
    return saved(path, nodes, inputs, ["dense/BiasAdd:0"], weights, opset=15)


def test_a_keras_graph_streams_recordings_that_are_longer_than_its_shape(tmp_path):
    path, recordings = keras_lstm(tmp_path / "keras.onnx"), random(3, 40, 3)
    (targets,) = on_onnx_runtime(path, recordings)
    data = {"input_1:0": recordings, "targets": targets}
    fit = optrail.fit(path, shape={"input_1:0": (1, 6, 3)}, stream=True, data=data)
    assert (fit.hop, fit.warnings, fit.data.samples) == (1, (), 3)
    assert fit.data.reference_rmse < 1e-7 and fit.data.rmse < 1e-5


def test_silero_goes_from_its_file_to_firmware_that_hears_the_same_speech(
    cli, tmp_path
):
    frames, folder = silero.frames().numpy(), tmp_path / "firmware"
    np.savez(tmp_path / "speech.npz", input=frames[:100])
    flags = (
        "--shape input=1,576 --shape state=2,1,128 --set sr=16000 --state state=stateN"
    )
    data = "--data", tmp_path / "speech.npz"
    result = cli(
        "fit", SILERO, *flags.split(), *data, "--ram", "10K", "-o", folder, "--json"
    )
    fit = json.loads(result.out)
    assert (result.code, fit["runtime"], fit["data"]["samples"]) == (0, "c", 100)

    reference, state, expected = session(SILERO), np.zeros((2, 1, 128), np.float32), []
    for frame in frames:
        feeds = {"input": frame, "state": state, "sr": np.array(16000)}
        probability, state = reference.run(None, feeds)
        expected.append(probability)
    assert 0.1 < (np.array(expected) > 0.5).mean() < 0.99
    firmware = OnHost(folder)
    assert firmware.call("init") == 0
    np.testing.assert_allclose(firmware.outputs(frames, (1, 1)), expected, atol=1e-4)
    firmware.call("reset")
    np.testing.assert_allclose(
        firmware.outputs(frames[:5], (1, 1)), expected[:5], atol=1e-5
    )
