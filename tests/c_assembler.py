"""Writes a .pte call by call: far quicker than export, and it decomposes nothing."""

import random

import torch
from executorch.exir import schema
from executorch.exir._serialize._program import PTEFile, serialize_pte_binary
from executorch.exir.passes import dim_order_ops_registry  # noqa: F401
from executorch.exir.tensor import scalar_type_enum

_SCALARS = {
    bool: schema.Bool,
    int: schema.Int,
    float: schema.Double,
    str: schema.String,
}


class Assembler:
    """A tensor that no call made becomes an input, or now and then a constant."""

    def __init__(self, seed=0, constants=0.25):
        self.inputs = []
        #: By value index: what eager gives, and the call that made it.
        self.results, self.labels = {}, {}
        self._random, self._constant_share = random.Random(seed), constants
        self._values, self._instructions, self._operators = [], [], []
        self._constants, self._arena, self._known = [schema.Buffer(b"")], 0, {}

    def _add(self, value):
        self._values.append(schema.EValue(value))
        return len(self._values) - 1

    def _tensor(self, tensor, constant=False):
        place = None
        if constant:
            self._constants.append(schema.Buffer(tensor.numpy().tobytes()))
        else:
            place = schema.AllocationDetails(1, self._arena, 0)
            self._arena += tensor.nbytes + 16 - tensor.nbytes % 16
        value = schema.Tensor(
            scalar_type_enum(tensor.dtype),
            0,
            list(tensor.shape),
            list(range(tensor.dim())),
            False,
            0,
            len(self._constants) - 1 if constant else 0,
            place,
            schema.TensorShapeDynamism.STATIC,
        )
        self._known[tensor] = self._add(value)
        return self._known[tensor]

    def constant(self, tensor):
        self._tensor(tensor, constant=True)
        return tensor

    def state(self, tensor):
        """It starts as zeros, and keeps what a call writes to it."""
        self._tensor(tensor)
        return tensor

    def input(self, tensor):
        self._tensor(tensor)
        self.inputs.append(tensor)
        return tensor

    def _value(self, given, kind=""):
        if isinstance(given, torch.Tensor):
            if given not in self._known:
                fixed = given.numel() and self._random.random() < self._constant_share
                self.constant(given) if fixed else self.input(given)
            return self._known[given]
        if given is None:
            return self._add(schema.Null())
        if not isinstance(given, list | tuple):
            return self._add(_SCALARS[type(given)](given))
        if "float" in kind:
            return self._add(schema.DoubleList(list(given)))
        items = [-1 if item is None else self._value(item) for item in given]
        if "Optional[Tensor]" in kind:
            return self._add(schema.OptionalTensorList(items))
        return self._add(
            (schema.TensorList if "Tensor" in kind else schema.IntList)(items)
        )

    def call(self, name, *arguments, **for_eager):
        """Arguments follow the schema. Eager gives the results, and so their shapes."""
        qualified, _, overload = name.partition(".")
        namespace, _, base = qualified.rpartition("::")
        namespace = namespace or "aten"
        packet = getattr(getattr(torch.ops, namespace), base)
        formal = getattr(packet, overload or "default")._schema.arguments
        taken = [each for each in formal if not each.is_out]
        given = [*arguments, *(each.default_value for each in taken[len(arguments) :])]
        indices = [
            self._value(value, str(each.type))
            for each, value in zip(taken, given, strict=True)
        ]
        keywords = {each.name: value for each, value in zip(taken, given, strict=True)}
        if base.endswith("_"):
            # Eager changes a twin, since the original may yet be given as an input.
            result = packet(**keywords | {"self": given[0].clone()})
            self._known[result] = indices[0]
            indices.append(indices[0])
            results = [result]
        else:
            result = packet(**keywords | for_eager)
            several = isinstance(result, list | tuple)
            results = [
                each.clone(memory_format=torch.contiguous_format)
                for each in (result if several else [result])
            ]
            outs = [self._tensor(each) for each in results]
            returned = self._add(schema.TensorList(outs)) if several else outs[0]
            indices += [returned] if isinstance(result, list) else outs
            indices.append(returned)
            result = results if several else results[0]
        operator = schema.Operator(f"{namespace}::{base}", overload)
        if operator not in self._operators:
            self._operators.append(operator)
        call = schema.KernelCall(self._operators.index(operator), indices)
        self._instructions.append(schema.Instruction(call))
        shown = [(*a.shape, a.dtype) if torch.is_tensor(a) else a for a in arguments]
        for each in results:
            self.results[self._known[each]] = each
            self.labels[self._known[each]] = f"{name}{shown}"
        return result

    def pte(self, outputs=None):
        """Every result is an output, unless some are named."""
        inputs = [self._known[tensor] for tensor in self.inputs]
        outputs = [self._known[t] for t in outputs or self.results.values()]
        plan = schema.ExecutionPlan(
            "forward",
            schema.ContainerMetadata("", ""),
            self._values,
            inputs,
            outputs,
            [schema.Chain(inputs, outputs, self._instructions, None)],
            self._operators,
            [],
            [0, self._arena],
        )
        no_segment = schema.SubsegmentOffsets(0, [])
        program = schema.Program(0, [plan], self._constants, [], [], no_segment)
        return bytes(serialize_pte_binary(PTEFile(program)))
