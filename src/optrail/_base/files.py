"""Checks on the files that users name, with errors that say what a file really is."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from optrail._base.errors import InputError

#: Sources that may hold a .pte as an array.
C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc")
_EXPORT_FIRST = "Load it into its model in a .py file and pass that file"


def require_file(path: Path) -> int:
    """The size of a readable, regular, non-empty file."""
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder, not a file")
        size = path.stat().st_size
        if not path.is_file():
            raise InputError(f"{path} is not a regular file")
        path.open("rb").close()
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    if size == 0:
        raise InputError(f"{path} is empty")
    return size


def require_writable(path: Path, *, overwrite: bool) -> None:
    if not os.path.isdir(path.parent):
        raise InputError(f"{path} cannot be written: no folder {path.parent}")
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path} cannot be written: it is not a regular file")
    if not overwrite and os.path.lexists(path):
        raise InputError(f"{path} exists; pass --force (overwrite=True) to replace it")


def require_apart(output: Path, *inputs: object) -> None:
    """Not even --force lets a command write over what it reads."""
    for source in inputs:
        if isinstance(source, str | os.PathLike):
            with contextlib.suppress(OSError):
                if output.samefile(os.path.expanduser(source)):
                    raise InputError(
                        f"{output} is the input itself; name another file to write"
                    )


def write_text(path: Path, text: str | Iterable[str], *, overwrite: bool) -> None:
    """Write a whole file or nothing, and replace one only when asked to."""
    require_writable(path, overwrite=overwrite)
    partial = path.parent / f".{path.name}.{os.getpid()}.partial"
    try:
        try:
            with partial.open("w", encoding="utf-8") as file:
                file.writelines([text] if isinstance(text, str) else text)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from None


def classify(path: Path) -> str:
    """``py``, ``pte`` or ``pt2``, judged by content. Anything else is an error."""
    require_file(path)
    with path.open("rb") as file:
        head = file.read(256)
    if head[4:6] in (b"ET", b"BP") and head[6:8].isdigit():
        return "pte"
    if head.startswith(b"PK"):
        return _classify_archive(path)
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer; run `git lfs pull` first")
    if path.suffix.lower() == ".py":
        return "py"
    if path.suffix.lower() in C_SUFFIXES:
        return "pte"
    if head[4:8] == b"FT01":
        raise InputError(f"{path} holds only weights (.ptd); pass the .pte beside it")
    if head[4:8] == b"TFL3":
        raise InputError(f"{path} is a TensorFlow Lite model, not an ExecuTorch one")
    if head[:1] == b"\x80" and head[1:2] in b"\x02\x03\x04\x05":
        raise InputError(f"{path} is a pickle, such as a state dict. {_EXPORT_FIRST}")
    if head[8:10] == b'{"':
        raise InputError(f"{path} holds only weights (safetensors). {_EXPORT_FIRST}")
    # An ONNX file opens with its IR version, then another field of ModelProto.
    if path.suffix.lower() == ".onnx" or (
        len(head) > 2 and head[0] == 0x08 and head[2] in b"\x12\x1a\x22\x28\x32\x3a\x42"
    ):
        raise InputError(
            f"{path} is an ONNX model, which ExecuTorch does not read. "
            "Pass the PyTorch model that it came from"
        )
    if path.suffix.lower() in (".pte", ".bpte"):
        return "pte"
    if path.suffix.lower() == ".pt2":
        raise InputError(f"{path} is not a .pt2 archive from torch.export.save")
    raise InputError(f"{path} is not a .py, .pt2 or .pte file")


def _classify_archive(path: Path) -> str:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            members = [name.partition("/")[2] or name for name in archive.namelist()]
            # In a cut .pt2, zipfile finds the end of an archive stored inside it.
            if any(member.header_offset for member in archive.infolist()[:1]):
                raise zipfile.BadZipFile
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        raise InputError(f"{path} is a truncated or damaged archive") from None
    if {"archive_format", "serialized_exported_program.json"} & set(members):
        return "pt2"
    if "constants.pkl" in members:
        raise InputError(
            f"{path} is a TorchScript file, which ExecuTorch does not read. "
            "Pass the eager model that it came from"
        )
    if "data.pkl" in members:
        raise InputError(
            f"{path} is a state dict or checkpoint from torch.save. {_EXPORT_FIRST}"
        )
    raise InputError(f"{path} is a zip archive, but not one from torch.export.save")
