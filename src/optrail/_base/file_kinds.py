"""What a file that a user names really is, and what to pass in its place."""

import shlex
from pathlib import Path
from typing import NamedTuple

from optrail._base.errors import InputError
from optrail._base.user_files import require_file

#: Sources that may hold a .pte as an array.
C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc")
_BUILD = """\
Put the model's class in a .py file, end it like this, and pass that file:

def build():
    import {module}
    weights = {weights}
    model = Net()  # Your class.
    model.load_state_dict(weights)
    return model.eval(), (torch.randn(1, 5, 1),)  # Your input's shape.
"""


class _WeightsFile(NamedTuple):
    """A kind of file that has a model's weights, but no code that we can export."""

    description: str
    imports: str
    #: The expression that loads its weights. ``{!r}`` stands for its path.
    loader: str
    caution: str = ""


_TORCH_SAVE = _WeightsFile(
    "a state dict or checkpoint from torch.save",
    imports="torch",
    loader="torch.load({!r}, map_location='cpu')",
    caution="Of a checkpoint, take only the weights, such as weights['state_dict'].",
)
_SAFETENSORS = _WeightsFile(
    "a safetensors file, which holds only weights",
    imports="safetensors.torch, torch",
    loader="safetensors.torch.load_file({!r})",
)
_TORCHSCRIPT = _WeightsFile(
    "a TorchScript file, which ExecuTorch does not read",
    imports="torch",
    loader="torch.jit.load({!r}, map_location='cpu').state_dict()",
    caution="If you lack the class, the loaded module's .code shows its forward.",
)


def classify(path: Path) -> str:
    """``py``, ``pte``, ``pt2`` or ``onnx``, judged by content. Others are errors."""
    require_file(path)
    with path.open("rb") as file:
        head = file.read(256)
    suffix = path.suffix.lower()
    identifier = head[4:8]  # Where a FlatBuffer names its schema, as in ET12.
    if identifier[:2] in (b"ET", b"BP") and identifier[2:].isdigit():
        return "pte"
    if head.startswith(b"PK"):
        return _classify_zip_archive(path)
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer; run `git lfs pull` first")
    if suffix == ".py":
        return "py"
    if suffix in C_SUFFIXES:
        return "pte"
    if identifier == b"FT01":
        raise InputError(f"{path} holds only weights (.ptd); pass the .pte beside it")
    if identifier == b"TFL3":
        raise InputError(
            f"{path} is a TensorFlow Lite model, which optrail does not read. Convert "
            "it to ONNX, and pass that file: `python -m tf2onnx.convert --tflite "
            f"{shlex.quote(str(path))} --output model.onnx`. If it is quantized, "
            "convert the float model that it was made from"
        )
    if _starts_like_pickle(head):
        raise _error_with_recipe(path, _TORCH_SAVE)
    if _starts_like_safetensors(head):
        raise _error_with_recipe(path, _SAFETENSORS)
    if suffix == ".onnx" or _starts_like_onnx(head):
        return "onnx"
    if suffix in (".pte", ".bpte"):
        return "pte"
    if suffix == ".pt2":
        raise InputError(f"{path} is not a .pt2 archive from torch.export.save")
    raise InputError(f"{path} is not a .py, .pt2, .pte or .onnx file")


def _starts_like_pickle(head: bytes) -> bool:
    # The PROTO opcode, then a protocol from 2 to 5.
    return head[:1] == b"\x80" and head[1:2] in b"\x02\x03\x04\x05"


def _starts_like_safetensors(head: bytes) -> bool:
    # The header's length in eight bytes, then the header, which is JSON.
    return head[8:10] == b'{"'


def _starts_like_onnx(head: bytes) -> bool:
    # The tag of the IR version, that version, then another tag of ModelProto.
    other_tags = b"\x12\x1a\x22\x28\x32\x3a\x42"
    return len(head) > 2 and head[0] == 0x08 and head[2] in other_tags


def _error_with_recipe(path: Path, kind: _WeightsFile) -> InputError:
    """An error that names the kind of file, with a script that loads its weights."""
    error = InputError(f"{path} is {kind.description}")
    loader = kind.loader.format(str(path))
    error.add_note(_BUILD.format(module=kind.imports, weights=loader))
    if kind.caution:
        error.add_note(kind.caution)
    return error


def _classify_zip_archive(path: Path) -> str:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            # Without the folder that torch puts all members in.
            members = [name.partition("/")[2] or name for name in archive.namelist()]
            # In a cut .pt2, zipfile finds the end of an archive stored inside it.
            if members and archive.infolist()[0].header_offset != 0:
                raise zipfile.BadZipFile
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        raise InputError(f"{path} is a truncated or damaged archive") from None
    if {"archive_format", "serialized_exported_program.json"} & set(members):
        return "pt2"
    if "constants.pkl" in members:
        raise _error_with_recipe(path, _TORCHSCRIPT)
    if "data.pkl" in members:
        raise _error_with_recipe(path, _TORCH_SAVE)
    raise InputError(f"{path} is a zip archive, but not one from torch.export.save")
