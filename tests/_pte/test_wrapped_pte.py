"""A .pte in a C array or a bundle."""

import pytest
import torch
from executorch import exir

import optrail
from optrail._pte.reader import load_pte


@pytest.fixture(scope="module")
def program():
    exported = torch.export.export(torch.nn.Linear(2, 3), (torch.ones(1, 2),))
    return exir.to_edge(exported).to_executorch()


def array(data, spell="0x{:02x}".format, name="model"):
    return f"const unsigned char {name}[] = {{\n{', '.join(map(spell, data))}\n}};\n"


def strings(data):
    rows = (data[i : i + 16] for i in range(0, len(data), 16))
    lines = ('"' + "".join(f"\\x{byte:02x}" for byte in row) + '"' for row in rows)
    return "const char model[] =\n" + "\n".join(lines) + ";"


FORMS = {
    "xxd": lambda d: array(d) + f"unsigned int model_len = {len(d)};",
    "decimal": lambda d: array(d, str),
    "signed": lambda d: array(d, lambda byte: str((byte ^ 128) - 128)),
    "octal": lambda d: array(d, "0{:o}".format),
    "cast": lambda d: array(d, "(char)0X{:X}U".format),
    "comments": lambda d: "// {1, 2}\n" + array(d, "/* 0x99, }} */ {} // 7,\n".format),
    "windows": lambda d: "\ufeff" + array(d, "{}\n".format).replace("\n", "\r\n"),
    "beside others": lambda d: (
        f'#include "a.h"\nextern "C" {{\nfloat x[] = {{1.5, 2}};\n{array(d)}}}'
    ),
    "to be included": lambda d: ", ".join(map(hex, d)) + ",\n",
    "strings": strings,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_c_array_gives_the_files_bytes(program, tmp_path, form):
    (tmp_path / "model.h").write_bytes(form(program.buffer).encode())
    assert load_pte(tmp_path / "model.h").storage.data == program.buffer


def test_every_command_takes_our_own_header(cli, program, tmp_path):
    header = tmp_path / "model_pte.h"
    optrail.write_header(program.buffer, header)
    assert optrail.budget(header) == optrail.budget(program.buffer)
    assert "addmm.out" in cli("inspect", header).out
    assert cli("header", header, "-o", tmp_path / "again.h").code == 0
    assert (tmp_path / "again.h").read_text() == header.read_text()


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (lambda d: "int main() { return 0; }", "no array of bytes"),
        (lambda d: array(d)[:-900], "no closing brace"),
        (lambda d: array(d[:-8]), "truncated"),
        (lambda d: array([*d[:9], 300, *d[10:]]), "item 9, '0x12c', is not a byte"),
        (lambda d: array(d) + array(d + b"\0", name="other"), "2 arrays"),
    ],
)
def test_an_unusable_array_is_named(program, tmp_path, form, cause):
    (tmp_path / "model.c").write_text(form(program.buffer))
    with pytest.raises(optrail.InputError, match=cause):
        optrail.read_pte(tmp_path / "model.c")


@pytest.mark.slow
def test_a_bundle_gives_the_program_inside(program, tmp_path):
    from executorch.devtools.bundled_program import config, core, serialize

    case = config.MethodTestCase([torch.ones(1, 2)], [torch.ones(1, 3)])
    bundle = serialize.serialize_from_bundled_program_to_flatbuffer(
        core.BundledProgram(program, [config.MethodTestSuite("forward", [case])])
    )
    (tmp_path / "model.bpte").write_bytes(bundle)
    (tmp_path / "bundle.h").write_text(array(bundle))
    for source in (bundle, tmp_path / "model.bpte", tmp_path / "bundle.h"):
        assert load_pte(source).storage.data == program.buffer
    assert optrail.inspect(tmp_path / "model.bpte").pte_bytes == len(program.buffer)
    with pytest.raises(optrail.InputError, match="truncated"):
        optrail.read_pte(bundle[: len(bundle) // 2])
