"""Small ONNX files, and what ONNX Runtime gives for them."""

from importlib.metadata import distribution

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

SILERO = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")


def random(*shape, seed=0):
    return (
        np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)
    )


def node(operator, inputs, outputs, **attributes):
    """Names are parted by commas, and one that is left out is empty."""
    names = [text.split(",") if text else [] for text in (inputs, outputs)]
    return helper.make_node(operator, *names, **attributes)


def graph(nodes, inputs, outputs, weights=None, element_type=TensorProto.FLOAT):
    """An input is a shape or an ``(element type, shape)``. Outputs are names."""

    def port(name, kind):
        is_typed = isinstance(kind, tuple)
        return helper.make_tensor_value_info(
            name, *(kind if is_typed else (element_type, kind))
        )

    stored = [
        numpy_helper.from_array(np.asarray(array), name)
        for name, array in (weights or {}).items()
    ]
    ports = [port(*it) for it in inputs.items()], [port(name, None) for name in outputs]
    return helper.make_graph(nodes, "test", *ports, stored)


def model(*parts, opset=17, **named):
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(
        graph(*parts, **named), opset_imports=opsets, ir_version=10
    )


def saved(path, *parts, **named):
    onnx.save(model(*parts, **named), path, format="protobuf")
    return path


def dense(path, **named):
    """``y = tanh(x @ w)``."""
    nodes = [node("MatMul", "x,w", "sum", name="dense"), node("Tanh", "sum", "y")]
    return saved(path, nodes, {"x": [1, 4]}, ["y"], {"w": random(4, 3)}, **named)


def session(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def on_onnx_runtime(path, *inputs):
    running = session(path)
    names = [port.name for port in running.get_inputs()]
    return running.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))
