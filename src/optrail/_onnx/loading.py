"""Reading an ONNX file, and saying what is wrong with one that cannot be used."""

import copy
import os
from pathlib import Path

import onnx
import onnx.inliner
from onnx import ModelProto, external_data_helper

from optrail._base.errors import InputError, summary
from optrail._onnx.protos import all_nodes, all_tensors, is_standard, opset_of, shown

OLDEST_OPSET = 11
#: Parts of the names of quantized operators, ONNX's own and ONNX Runtime's.
_QUANTIZED = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "QGemm")
_UPGRADE = """\
Convert it, and pass the new file:

import onnx
model = onnx.version_converter.convert_version(onnx.load({path!r}), {opset})
onnx.save(model, "converted.onnx")
"""


def load(path: Path) -> ModelProto:
    """The checked model, with its external weights and without local functions."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:
        raise InputError(
            f"{path} is truncated or damaged, or is no ONNX model: {summary(error)}"
        ) from None
    if not model.graph.output or not model.opset_import:
        raise InputError(f"{path} is truncated or damaged: it has no whole ONNX graph")
    _load_external_weights(model, path)
    _require_float_weights(model, path)
    _require_known_opset(model, path)
    try:
        if model.functions:
            model = onnx.inliner.inline_local_functions(model, convert_version=True)
        _check(model)
    except Exception as error:
        cause = shown(summary(error))
        raise InputError(f"{path} is damaged, or is not valid ONNX: {cause}") from None
    return model


def _load_external_weights(model: ModelProto, path: Path) -> None:
    folder = path.absolute().parent
    for tensor in all_tensors(model.graph):
        if not external_data_helper.uses_external_data(tensor):
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        keeps = f"{path} keeps its weights in {location!r}"
        if "\0" in location:
            raise InputError(f"{keeps}, which is no file's name")
        if not Path(os.path.realpath(folder / location)).is_relative_to(
            folder.resolve()
        ):
            raise InputError(
                f"{keeps}, which leads outside the model's folder. Only files in "
                f"{folder} are read"
            )
        if not os.path.isfile(folder / location):
            raise InputError(f"{keeps}, which is missing. Put that file in {folder}")
        try:
            external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        except Exception as error:
            cause = shown(summary(error))
            raise InputError(f"{keeps}, which cannot be read: {cause}") from None
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _require_float_weights(model: ModelProto, path: Path) -> None:
    operators = {shown(node.op_type) for node in all_nodes(model.graph)}
    quantized = [name for name in operators if any(w in name for w in _QUANTIZED)]
    if quantized:
        raise InputError(
            f"{path} is quantized: it uses {', '.join(sorted(quantized))}. Pass the "
            "float model that it was made from. `optrail fit --weights int8` then "
            "rounds the weights, and checks the result"
        )


def _require_known_opset(model: ModelProto, path: Path) -> None:
    opset, newest = opset_of(model), onnx.defs.onnx_opset_version()
    if opset > newest:
        raise InputError(
            f"{path} uses opset {opset}, and onnx {onnx.__version__} knows none after "
            f"{newest}. Upgrade onnx, or export the model for an earlier opset"
        )
    if opset < OLDEST_OPSET:
        error = InputError(
            f"{path} uses opset {opset}, and optrail reads {OLDEST_OPSET} or later"
        )
        error.add_note(_UPGRADE.format(path=str(path), opset=OLDEST_OPSET))
        raise error


def _check(model: ModelProto) -> None:
    """Run ONNX's checker, without two objections that the importer words better."""
    model, opset = copy.deepcopy(model), opset_of(model)
    # A port of unknown rank gets its shape from --shape, or from the graph.
    for port in (*model.graph.input, *model.graph.output):
        if port.type.HasField("tensor_type"):
            port.type.tensor_type.shape.SetInParent()
    # An unknown operator is listed with all other unsupported nodes.
    model.opset_import.add(domain="unknown", version=1)
    for node in all_nodes(model.graph):
        if not (is_standard(node) and onnx.defs.has(node.op_type, opset)):
            node.domain = "unknown"
    onnx.checker.check_model(model)
