"""Faults that arise in `torch.export.export`."""

from optrail._inspect.findings.wording.common import UNKNOWN, Advice

_CONSTRAINTS = "Constraints violated"

EXPORT = {
    "data-dependent": Advice(
        "Could not guard on data-dependent expression",
        "A Python branch, loop or size depends on the values in a tensor. Export "
        "traces the model with shapes only, so it cannot see those values.",
        "For a branch, use `torch.cond`, or compute both sides and choose with "
        "`torch.where`. For a size that depends on values, keep the whole tensor and "
        "mask the part that you do not want. In place of `math` or `float()`, use "
        "the tensor's own methods, such as `x.sqrt()`.",
    ),
    "causal-mask": Advice(
        "A transformer reads its mask",
        "PyTorch's transformer reads the mask's values to find out whether the mask "
        "is causal, and export cannot see a tensor's values.",
        "Tell the layer that the mask is causal: pass {flag} together with the mask.",
    ),
    "distribution-checks": Advice(
        "A distribution checks its arguments",
        "`torch.distributions` checks the values of its arguments, and export cannot "
        "see a tensor's values.",
        "Build the distribution with `validate_args=False`. If the model also draws "
        "from it, pass the random numbers in as an input. With a uniform `u`, "
        "`(p.cumsum(-1) < u).sum(-1)` picks a category. With standard normal "
        "`noise`, `mean + std * noise` is a normal draw.",
    ),
    "leaves-pytorch": Advice(
        "NumPy is not supported for tensor subclasses",
        "The model converts a tensor to or from a `numpy` array, and export can "
        "record only PyTorch's operators.",
        "Use torch's function of the same name, such as `torch.sin(x)` for "
        "`np.sin(x.numpy())`. If an input is an array, convert it with "
        "`torch.from_numpy` before you export.",
    ),
    "unregistered-class": Advice(
        "Unsupported input type",
        "An input or output is a dataclass, `{name}`, that is not fully registered "
        "for export.",
        "After the class, call `torch.export.register_dataclass({name}, "
        'serialized_type_name="{name}")`. Without `serialized_type_name`, export '
        "passes but `to_executorch` fails. In the `.pte`, each field becomes a "
        "separate input or output.{also}",
    ),
    "scripted-part": Advice(
        "A submodule is compiled by TorchScript",
        "{parts} is compiled by TorchScript, so export cannot trace it, although the "
        "model runs in eager PyTorch.",
        "Use the module as it was before `torch.jit.script` or `torch.jit.trace`. If "
        "you have only the compiled module, create a new instance of its class, and "
        "copy the weights into that with `load_state_dict(scripted.state_dict())`.",
    ),
    "packed-sequence": Advice(
        "type must be tuple of ints, but got FakeTensor",
        "Packed sequences cannot be exported, because their shapes depend on the "
        "values in the tensor of lengths.",
        "Pad every sequence of the batch to one length, and run the layer on the "
        "padded tensor. Then use the lengths to mask or index the layer's outputs.",
    ),
    "eager-quantization": Advice(
        "Does not have a field with name '__obj_flatten__'",
        "The model was quantized with `torch.ao.quantization`, which packs the "
        "weights in a form that cannot be exported.",
        "Export the float model, and quantize it afterwards with `prepare_pt2e` and "
        "`convert_pt2e`, as the guide's int8 tutorial shows.",
    ),
    "no-fake-kernel": Advice(
        "There was no fake impl registered",
        "A custom operator does not tell export the shape of its result.",
        "Call `torch.library.register_fake` for the operator, with a function that "
        "returns an empty tensor of the result's shape. To run in a `.pte`, the "
        "operator also needs an out variant and a kernel.",
    ),
    "example-size-one": Advice(
        _CONSTRAINTS,
        "{dimensions} is declared dynamic, but has size 1 in the example input. "
        "Export treats every size of 0 or 1 as a constant.",
        "Export with an example in which that size is 2 or more. The `.pte` will "
        "still accept size 1.",
    ),
    "length-not-dynamic": Advice(
        _CONSTRAINTS,
        "A dimension is declared dynamic, but the model works only at the example's "
        "size. {what} requires exactly that size.",
        "{loop} Or remove the `Dim` from `dynamic_shapes`, and pad every input to "
        "one size.",
    ),
    "size-condition": Advice(
        _CONSTRAINTS,
        "A dimension is declared dynamic, but a line of the model is valid for only "
        "some of the sizes in that dimension's range.",
        "{shapes}",
    ),
    "bad-dynamic-shapes": Advice(
        "When dynamic_shapes does not match the inputs",
        "`dynamic_shapes` does not match the example inputs.",
        "Give `dynamic_shapes` one item for each argument of `forward`, by name or "
        "in order, and nest the items as the arguments are nested. Use `None` for an "
        "argument of fixed shape. Each size in the example must lie within its "
        "`Dim`'s range.",
    ),
    "export-failed": Advice(
        "Any other failure", "`torch.export.export` failed.", UNKNOWN
    ),
    "aliased-inputs": Advice(
        "One input is ignored",
        "The example passes the same tensor for {inputs}. The exported graph then "
        "reads only one of those inputs, so its result is wrong whenever they differ.",
        "Give each input its own tensor in the example, such as `x` and `x.clone()`.",
        "warning",
    ),
    "frozen-length": Advice(
        "A dynamic length takes only one value",
        "{dimensions} was declared dynamic, but {fixer} silently made it a constant. "
        "The `.pte` works only at the example's size.",
        "{loop}{also}",
        "warning",
    ),
    "frozen-batch": Advice(
        "_ViewSpec is incompatible with its base",
        "A recurrent layer's batch size was declared dynamic, but the layer can be "
        "lowered only at the example's batch size. `nn.GRU` and `optrail.as_scan` "
        "have this limit.",
        "Leave the batch axis out of `dynamic_shapes`. Or export one time step with "
        "`optrail.as_step`, which accepts any batch size, and loop over time in the "
        "calling code.",
        "warning",
    ),
    "unbounded-length": Advice(
        "A dynamic length has no upper bound",
        "{dimensions} is dynamic but has no upper bound. Memory is therefore planned "
        "for the example's size, and a larger input fails.",
        "Give the dimension a bound with `Dim(name, max=...)`.",
        "warning",
    ),
}
