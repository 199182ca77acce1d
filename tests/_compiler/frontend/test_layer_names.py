"""Every node, instruction and weight knows the layer that it came from."""

import functools

import pytest
import torch
from lowering import lowered
from support import Function
from torch import nn

from optrail._compiler.frontend import dag

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.parametrize("stream", [False, True], ids=["window", "stream"]),
]


@functools.cache
def lowered_model(stream):
    """The two heads have equal weights, so their bytes cannot tell them apart."""
    torch.manual_seed(0)
    encoder = Function(
        lambda s, x: s.lstm(s.conv(x).mT)[0],
        conv=nn.Conv1d(2, 3, 3),
        lstm=nn.LSTM(3, 4, batch_first=True),
    )
    model = Function(
        lambda s, x: s.twin(s.head(s.encoder(x)).sin()),
        encoder=encoder,
        head=nn.Linear(4, 4),
        twin=nn.Linear(4, 4),
    )
    model.twin.load_state_dict(model.head.state_dict())
    return model, lowered(model, (torch.randn(1, 2, 9),), stream=stream)


def path_of(node):
    return dag.layer_path(dag.layer_of(node))


def test_each_node_has_its_layer_after_every_pass(stream):
    graph = lowered_model(stream)[1].graph
    calls = [node for node in graph.nodes if node.op == "call_function"]
    assert all(dag.origin(node).source for node in calls)
    assert path_of(*dag.marked(graph, dag.aten.sin.default)) == ""
    for node in dag.marked(graph, dag.constant):
        if name := node.meta["name"]:
            assert path_of(node) == name.split(" and ")[0].rpartition(".")[0]
    state = {path_of(node) for node in dag.marked(graph, dag.carry)}
    assert state == ({"encoder.conv", "encoder.lstm"} if stream else {"encoder.lstm"})


def test_each_instruction_has_its_layer(stream):
    ready = lowered_model(stream)[1]
    instructions = ready.pte.methods[0].body.instructions
    assert list(ready.origins.layers) == list(range(len(instructions)))

    def layers_that_call(name):
        calls = enumerate(instructions)
        return [
            ready.origins.layers[at].path for at, call in calls if name in call.target
        ]

    assert layers_that_call("convolution") == ["encoder.conv"]
    assert layers_that_call("addmm") == ["encoder.lstm", "encoder.lstm", "head", "twin"]
    assert layers_that_call("aten::sin") == [""]
    assert set(layers_that_call("sigmoid")) == {"encoder.lstm"}
    writers = {"encoder.conv", "encoder.lstm"} if stream else {"encoder.lstm"}
    assert set(layers_that_call("aten::copy_")) == writers


def test_each_weight_has_its_parameters_name(stream):
    model, ready = lowered_model(stream)
    (method,) = ready.pte.methods
    parameters, found = dict(model.named_parameters()), set()
    for index, names in ready.origins.names.items():
        if method.body.values[index].arena:
            continue  # It is state.
        stored = torch.frombuffer(
            bytearray(method.body.values[index].content), dtype=torch.float32
        )
        expected = sum(parameters[name] for name in names.split(" and "))
        assert torch.equal(stored.sort().values, expected.flatten().sort().values)
        found.update(names.split(" and "))
    assert found == set(parameters)
    products = [call for call in method.body.instructions if "addmm" in call.target]
    biases = [ready.origins.names[call.arguments[0]] for call in products[-2:]]
    assert biases == ["head.bias", "twin.bias"]
