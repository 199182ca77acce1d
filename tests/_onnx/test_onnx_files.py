"""The files and flags that users really have, and what each command says of them."""

import importlib.util
import json
import re

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx_models import SILERO, dense, model, node, on_onnx_runtime, random, saved
from toolchain import OnHost

import optrail
from optrail._onnx.operators import CONVERTERS


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path / "models")


def assert_error(result, code, *causes):
    assert (result.code, result.out) == (code, ""), result.err
    assert "Traceback" not in result.err and "unexpected" not in result.err
    for cause in causes:
        assert cause in result.err


@pytest.mark.slow
def test_each_command_takes_a_file_with_its_flags(cli):
    nodes = [
        node("Mul", "x,gain", "scaled", name="amplify"),
        node("Flatten", "scaled", "y"),
    ]
    saved("MODEL.ONNX", nodes, {"x": ["batch", "time"], "gain": []}, ["y"])
    flags = "MODEL.ONNX", "--shape", "x=1,8", "--set", "gain=2.5"
    report = cli("inspect", *flags)
    assert report.code == 0 and "matches ONNX Runtime" in " ".join(report.out.split())
    assert json.loads(cli("budget", *flags, "--json").out)["pte_bytes"] > 0
    fit = json.loads(cli("fit", *flags, "-o", "firmware", "--json").out)
    assert (fit["reference"], fit["max_abs_error"]) == ("onnxruntime", 0)
    assert any(layer["name"] == "amplify (Mul)" for layer in fit["layers"])
    with open("firmware/model.h") as header:
        assert "Input x (x): float32 [1, 8]" in header.read()


@pytest.mark.slow
def test_a_wrong_import_is_caught_by_onnx_runtime(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "Tanh", lambda call: call.tensor(0).sin())
    path = dense("model.onnx")
    for target in ((path,), optrail.from_onnx(path)):
        with pytest.raises(optrail.InputError, match="does not compute what the model"):
            optrail.fit(*target)
    assert optrail.inspect(path).blocked_at == "compare"


@pytest.mark.slow
def test_an_import_with_other_weights_is_its_own_reference():
    imported, args = optrail.from_onnx(dense("model.onnx"))
    imported.w.mul_(2)
    assert optrail.fit(imported, args).reference == "eager"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "element_type"),
    [("float16", TensorProto.FLOAT16), ("float64", TensorProto.DOUBLE)],
)
def test_other_floats_become_float32(dtype, element_type):
    weight = numpy_helper.from_array(random(2, 3, 3).astype(dtype))
    nodes = [node("Constant", "", "w", value=weight), node("Conv", "x,w", "y")]
    fit = optrail.fit(
        saved("m.onnx", nodes, {"x": [1, 3, 8]}, ["y"], element_type=element_type)
    )
    assert fit.runtime == "c" and "const float *x, float *y" in fit.files["model.h"]
    assert f"file's {dtype} float32" in " ".join(fit.changes)
    assert fit.max_abs_error < (1e-2 if dtype == "float16" else 1e-5)


def test_weights_that_are_only_stored_as_float16_keep_the_tight_check():
    nodes = [
        node("Cast", "half", "w", to=TensorProto.FLOAT),
        node("MatMul", "x,w", "y"),
    ]
    path = saved(
        "m.onnx", nodes, {"x": [1, 4]}, ["y"], {"half": random(4, 3).astype("float16")}
    )
    imported, (x,) = optrail.from_onnx(path)
    np.testing.assert_allclose(imported(x), on_onnx_runtime(path, x)[0], atol=1e-6)
    assert imported.source.other_floats == []


def test_a_local_function_is_inlined():
    opsets = [helper.make_opsetid("", 17)]
    twice = helper.make_function(
        "own", "Twice", ["a"], ["b"], [node("Add", "a,a", "b")], opsets
    )
    proto = model([node("Twice", "x", "y", domain="own")], {"x": [3]}, ["y"])
    proto.functions.append(twice)
    proto.opset_import.add(domain="own", version=1)
    onnx.save(proto, "m.onnx")
    imported, (x,) = optrail.from_onnx("m.onnx")
    assert imported(x).equal(2 * x)


def test_the_example_suits_a_model_that_needs_positive_inputs():
    imported, args = optrail.from_onnx(
        saved("m.onnx", [node("Log", "x", "y")], {"x": [9]}, ["y"])
    )
    assert imported(*args).isfinite().all()


@pytest.mark.slow
def test_names_stay_text(cli, tmp_path):
    evil = "*/ <script>alert(1)</script>\n#error \x1b[2J ??/ \\"
    nodes = [
        helper.make_node("MatMul", [f"x{evil}", f"w{evil}"], ["sum"], name=evil),
        helper.make_node("Add", ["sum", "self"], [f"y{evil}"], name="training"),
        helper.make_node("Tanh", [f"y{evil}"], ["7/next"]),
    ]
    inputs = {f"x{evil}": [1, 4], "self": [1, 3]}
    saved("m.onnx", nodes, inputs, [f"y{evil}", "7/next"], {f"w{evil}": random(4, 3)})
    # The output goes by the name that the header would give it.
    fit = cli(
        "fit",
        "m.onnx",
        "-o",
        tmp_path / "c",
        "--state",
        "self=y7_next",
        "--html",
        "fit.html",
    )
    report = cli("inspect", "m.onnx", "--html", "inspect.html")
    assert (fit.code, report.code) == (0, 0), fit.err + report.err
    assert "\x1b" not in fit.out + report.out
    assert OnHost(tmp_path / "c").call("selftest") == 0
    for name in ("fit.html", "inspect.html"):
        page = (tmp_path / "models" / name).read_text()
        assert "<script>alert" not in page and "alert(1)" in page


def test_every_unsupported_node_is_named_at_once(cli):
    nodes = [
        node("Mystery", "x", "a", name="first", domain="com.example"),
        node("Shape", "a", "shape"),
        node("ConstantOfShape", "shape", "zeros", name="only_shapes"),
        node("Add", "a,zeros", "b"),
        node("NonZero", "b", "where", name="second"),
        node("Hardmax", "x", "c", name="third"),
        node("AveragePool", "c", "d", name="fourth", kernel_shape=[2], dilations=[2]),
        node("RandomNormal", "", "noise", name="fifth", shape=[1]),
        node("Det", "x", "unused", name="needless"),
        node("Cast", "where", "e", to=TensorProto.FLOAT),
    ]
    proto = model(nodes, {"x": [1, 2, 8]}, ["d", "e", "noise"], opset=19)
    proto.opset_import.add(domain="com.example", version=1)
    onnx.save(proto, "m.onnx")
    for command in (["inspect"], ["budget"], ["fit", "-o", "firmware"]):
        result = cli(*command, "m.onnx")
        assert_error(result, 1, "5 nodes", "(com.example.Mystery)", "dilations=[2]")
        named = re.findall(r"`(\w+) \(", result.err)
        assert sorted(named) == ["fifth", "first", "fourth", "second", "third"]


def test_an_unsupported_end_can_be_cut_off():
    nodes = [node("Relu", "x", "scores"), node("Hardmax", "scores", "y")]
    proto = onnx.shape_inference.infer_shapes(model(nodes, {"x": [1, 4]}, ["y"]))
    onnx.save(proto, "m.onnx")
    onnx.utils.extract_model("m.onnx", "cut.onnx", ["x"], ["scores"])
    imported, (x,) = optrail.from_onnx("cut.onnx")
    assert imported(x).equal(x.relu())


def with_external_weights(location):
    proto = onnx.load(dense("m.onnx"))
    onnx.save(
        proto, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0
    )
    proto = onnx.load("m.onnx", load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = str(location)
    onnx.save(proto, "m.onnx")
    return "m.onnx"


def test_external_weights_are_read_from_the_models_folder(tmp_path, monkeypatch):
    path = tmp_path / "models" / with_external_weights("w.bin")
    monkeypatch.chdir(tmp_path)
    imported, _ = optrail.from_onnx(path)
    assert np.array_equal(imported.w, random(4, 3))


@pytest.mark.parametrize("way", ["relative", "absolute", "link", "missing", "short"])
def test_external_weights_that_cannot_be_used(cli, tmp_path, way):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(random(4, 3).tobytes())
    (tmp_path / "models/link.bin").symlink_to(outside)
    (tmp_path / "models/short.bin").write_bytes(b"1234")
    location, cause = {
        "relative": ("../outside.bin", "outside the model's folder"),
        "absolute": (outside, "outside the model's folder"),
        "link": ("link.bin", "outside the model's folder"),
        "missing": ("gone.bin", "'gone.bin', which is missing"),
        "short": ("short.bin", "cannot be read"),
    }[way]
    assert_error(cli("inspect", with_external_weights(location)), 2, cause)


def test_a_file_cut_anywhere_is_called_damaged(cli, tmp_path):
    whole = dense(tmp_path / "whole.onnx").read_bytes()
    for length in range(1, len(whole), 3):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        with pytest.raises(optrail.InputError, match="damaged"):
            optrail.from_onnx(tmp_path / "cut.onnx")
    assert_error(cli("fit", tmp_path / "cut.onnx", "-o", "firmware"), 2, "damaged")


def test_a_changed_byte_gives_a_model_or_a_clear_error(tmp_path):
    whole = dense(tmp_path / "whole.onnx").read_bytes()
    errors = 0
    for place in range(len(whole)):
        for byte in (0x01, 0xFF):
            (tmp_path / "m.onnx").write_bytes(
                whole[:place] + bytes([byte]) + whole[place + 1 :]
            )
            try:
                optrail.from_onnx(tmp_path / "m.onnx")
            except optrail.InputError:
                errors += 1
    assert errors > len(whole) / 2


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.onnx", b"<!DOCTYPE html><html>", "is no ONNX model"),
        ("m.tflite", b"\x1c\0\0\0TFL3\0\0", "tf2onnx.convert --tflite m.tflite"),
    ],
)
def test_what_is_no_onnx_model(cli, tmp_path, name, content, cause):
    (tmp_path / "models" / name).write_bytes(content)
    assert_error(cli("fit", name, "-o", "firmware"), 2, cause)


def test_a_quantized_file_says_what_to_do(cli):
    nodes = [node("DequantizeLinear", "q,scale", "w"), node("Mul", "x,w", "y")]
    saved(
        "m.onnx",
        nodes,
        {"x": [2]},
        ["y"],
        {"q": np.int8([1, 2]), "scale": np.float32(1)},
    )
    assert_error(
        cli("inspect", "m.onnx"), 2, "quantized", "float model", "--weights int8"
    )


def test_an_old_opset_comes_with_its_conversion():
    proto = onnx.load(dense("m.onnx", opset=9))
    onnx.save(onnx.shape_inference.infer_shapes(proto), "m.onnx")
    with pytest.raises(optrail.InputError, match="opset 9") as error:
        optrail.from_onnx("m.onnx")
    exec(error.value.__notes__[0].partition("\n\n")[2])
    imported, args = optrail.from_onnx("converted.onnx")
    assert imported(*args).shape == (1, 3)


def test_every_opset_up_to_the_newest():
    newest = onnx.defs.onnx_opset_version()
    for opset in range(11, newest + 1):
        imported, (x,) = optrail.from_onnx(dense("m.onnx", opset=opset))
        assert imported(x).equal((x @ torch.tensor(random(4, 3))).tanh())
    with pytest.raises(optrail.InputError, match="Upgrade onnx"):
        optrail.from_onnx(dense("m.onnx", opset=newest + 1))


def test_without_onnx_the_message_has_the_install_command(cli, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name: None if name == "onnxruntime" else find(name),
    )
    assert_error(cli("inspect", dense("m.onnx")), 2, "pip install onnx onnxruntime")


SHAPES = "--shape input=1,576 --shape state=2,1,128"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "`input` [?, ?] and `state` [2, ?, 128]"),
        ("--shape input=1,576", "Add --shape state=2,N,128,"),
        (
            "--shape audio=1,576",
            "The inputs are `input` [?, ?], `state` [2, ?, 128], `sr` []",
        ),
        ("--shape input", "takes NAME=1,576"),
        ("--shape input=1,5 --shape input=1,6", "twice"),
        ("--shape input=1x576", "whole numbers"),
        ("--shape input=576", "its rank is 2"),
        ("--shape input=1,0", "1 or more"),
        ("--shape state=2,1,64", "fixes axis 2 at 128"),
        ("--shape input=1,9999999999 --shape state=2,1,128", "more than"),
        ("--shape input=1,9 --shape state=2,1,128 --set sr=16000", "[1, 9]"),
        (f"{SHAPES} --set rate=16000", "`rate`, which is no input"),
        (f"{SHAPES} --set sr=fast", "no number"),
        (f"{SHAPES} --set sr=1.5", "int64 cannot hold"),
        (f"{SHAPES} --set sr=1,2", "give one number"),
        (f"{SHAPES} --set sr=1 --set state=0 --set input=0", "no input left"),
        ("--shape input=1,9 --shape state=2,1,128", "--set sr=VALUE"),
    ],
)
def test_a_bad_shape_or_value_names_its_cause(cli, flags, cause):
    assert_error(cli("budget", SILERO, *flags.split()), 2, cause)


def test_axes_of_one_name_need_one_flag():
    saved("m.onnx", [node("Add", "a,b", "y")], {"a": ["n", 2], "b": ["n", 1]}, ["y"])
    _, args = optrail.from_onnx("m.onnx", shape={"a": (3, 2)})
    assert [x.shape for x in args] == [(3, 2), (3, 1)]


def test_the_flags_are_only_for_onnx(cli, pte_file):
    assert_error(
        cli("inspect", "--shape", "x=1,5,1"), 2, "for the inputs of an ONNX file"
    )
    assert_error(cli("fit", pte_file, "--state", "a=b", "-o", "c"), 2, "--state cannot")
