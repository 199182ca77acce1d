import json
import re
import subprocess

import pytest
import torch
from executorch import exir
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Function, lower, python
from torch import nn

import optrail
from optrail import InputError
from optrail._base import versions
from optrail._pte import schema

ORACLE = """
import json, sys
from executorch.codegen.tools import selective_build as reader
data = open(sys.argv[1], "rb").read()
print(json.dumps(reader._get_program_operators(reader._get_program_from_buffer(data))))
"""


@pytest.fixture(scope="module")
def files(walk):
    x = torch.ones(2, 3)
    branch = Function(
        lambda x: torch.cond(x.sum() > 0, torch.sin, lambda t: t.cos(), (x,))
    )
    methods = {
        "encode": torch.export.export(nn.Linear(3, 2), (x,)),
        "pick": torch.export.export(
            Function(lambda x, i: x[:, i]), (x, torch.tensor([0]))
        ),
    }
    rows = {"input": {0: torch.export.Dim("rows", max=9)}}
    return {
        "lstm": walk.pte,
        "cond": lower(branch, x),
        "methods": exir.to_edge(methods).to_executorch().buffer,
        "dynamic": lower(nn.Linear(3, 2), x, dynamic_shapes=rows),
        "no weights": lower(nn.ReLU(), x),
    }


each_file = pytest.mark.parametrize("name", ["lstm", "cond", "methods", "dynamic"])


@each_file
def test_operators_equal_those_of_the_selective_build_reader(files, name, tmp_path):
    (tmp_path / "m.pte").write_bytes(files[name])
    oracle = python("-c", ORACLE, tmp_path / "m.pte", check=True)
    expected = sorted(set(json.loads(oracle.stdout)))
    assert expected
    assert optrail.read_pte(tmp_path / "m.pte").operators == expected


@each_file
def test_fields_equal_those_that_flatc_reads_with_the_installed_schema(
    files, name, tmp_path
):
    wheel = versions.package_folder("executorch")
    (tmp_path / "m.pte").write_bytes(files[name])
    flatc = [wheel / "data/bin/flatc", "--json", "--strict-json", "--defaults-json"]
    subprocess.run(
        [*flatc, wheel / "schema/program.fbs", "--", "m.pte"], cwd=tmp_path, check=True
    )
    program = json.loads((tmp_path / "m.json").read_text())

    pte = optrail.read_pte(files[name])
    assert pte.weight_bytes == sum(segment["size"] for segment in program["segments"])
    for method, plan in zip(pte.methods, program["execution_plan"], strict=True):
        assert method.name == plan["name"]
        assert list(method.arenas) == plan["non_const_buffer_sizes"][1:]
        assert list(method.body.inputs) == plan["inputs"]
        assert method.instruction_count == len(plan["chains"][0]["instructions"])
        for value, entry in zip(method.body.values, plan["values"], strict=True):
            fields = entry["val"]
            assert value.kind == entry["val_type"]
            assert value.length == len(fields.get("items", fields.get("sizes", ())))
            assert value.data_index == fields.get("data_buffer_idx", 0)
            assert value.dynamic == (fields.get("shape_dynamism", "STATIC") != "STATIC")
            assert value.arena == fields.get("allocation_info", {}).get("memory_id", 0)


def test_each_slot_is_that_of_its_field_in_the_installed_schema():
    text = (versions.package_folder("executorch") / "schema/program.fbs").read_text()
    text = re.sub(r"//.*", "", text)
    bodies = dict(re.findall(r"table (\w+) \{(.*?)\}", text, re.DOTALL))
    tables = [each for each in vars(schema).values() if isinstance(each, type)]
    assert tables
    for table in tables:
        fields = re.findall(r"^\s*(\w+)\s*:", bodies[table.__name__], re.MULTILINE)
        slots = {name: slot for name, slot in vars(table).items() if name.isupper()}
        assert slots == {name: fields.index(name.lower()) for name in slots}


@pytest.mark.parametrize("name", ["dynamic", "no weights"])
def test_every_truncation_is_refused(files, name):
    # Zeros at the very end of a file with no weights are only padding.
    needed = (
        len(files[name].rstrip(b"\0")) + 1 if name == "no weights" else len(files[name])
    )
    for length in range(needed):
        with pytest.raises(InputError, match="truncated"):
            optrail.read_pte(files[name][:length])


def test_cut_weights_are_named(files):
    with pytest.raises(InputError, match="its weights end at byte"):
        optrail.read_pte(files["lstm"][:-1])


@settings(max_examples=400)
@given(st.sampled_from(["cond", "methods", "dynamic"]), st.data())
def test_damage_is_refused_or_read_but_never_crashes(files, name, data):
    damaged = bytearray(files[name])
    places = st.integers(0, len(damaged) - 4)
    for place, patch in data.draw(
        st.lists(
            st.tuples(places, st.binary(min_size=1, max_size=4)), min_size=1, max_size=6
        )
    ):
        damaged[place : place + len(patch)] = patch
    try:
        pte = optrail.read_pte(damaged)
    except InputError as error:
        assert str(error).startswith("the .pte ")
        return
    assert pte.size == len(damaged) and "\x1b" not in str(pte)
    assert optrail.inspect(bytes(damaged)).operators == pte.operators
    try:
        assert "\x1b" not in str(optrail.budget(bytes(damaged)))
    except InputError as error:
        assert "damaged" in str(error)  # It reads more of the file, so finds more.
