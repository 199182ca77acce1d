"""Every private API of torch and executorch that optrail uses.

Import a name from here, not from upstream. tests/_torch/test_upstream.py checks that
each exists, and that the package uses no private name beside these.
"""

import pkgutil
from typing import Any

#: Our name for each private function or class, and where upstream keeps it.
NAMES = {
    "all_operator_names": "torch._C:_dispatch_get_all_op_names",
    "has_kernel": "torch._C:_dispatch_has_kernel",
    "has_kernel_for": "torch._C:_dispatch_has_kernel_for_dispatch_key",
    "schemas_of": "torch._C:_jit_get_schemas_for_operator",
    "higher_order_ops": "torch._higher_order_ops",
    "scan": "torch._higher_order_ops.scan:scan",
    "scan_op": "torch._higher_order_ops.scan:scan_op",
    "get_decompositions": "torch._decomp:get_decompositions",
    "remove_effect_tokens": "torch.export._remove_effect_tokens_pass:"
    "_remove_effect_tokens",
    "pytree": "torch.utils._pytree",
    "ONNXRegistry": "torch.onnx._internal.exporter._registration:ONNXRegistry",
    "TorchDispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    # Importing these two reseeds torch, so only a process of our own may.
    "op_db": "torch.testing._internal.common_methods_invocations:op_db",
    "module_db": "torch.testing._internal.common_modules:module_db",
    "thread_count": "executorch.extension.pybindings.portable_lib:"
    "_threadpool_get_thread_count",
}

#: Private attributes, and the public object or class that has each.
ATTRIBUTES = {
    "_schema": "torch.ops:aten.add.Tensor",
    "_native_batch_norm_legit": "torch.ops:aten",
    "_native_batch_norm_legit_no_training": "torch.ops:aten",
    "_adaptive_avg_pool2d": "torch.ops:aten",
    "_adaptive_avg_pool3d": "torch.ops:aten",
    "_to_copy": "torch.ops:aten",
    "_version": "torch:Tensor",
    "_expr": "torch.fx.experimental.sym_node:SymNode",
    "_buffers": "torch.nn:Module",
    "_parameters": "torch.nn:Module",
    "_modules": "torch.nn:Module",
    "_forward_hooks": "torch.nn:Module",
    "_forward_pre_hooks": "torch.nn:Module",
    "_check_ir_validity": "executorch.exir:EdgeCompileConfig",
    "_core_aten_ops_exception_list": "executorch.exir:EdgeCompileConfig",
}


def __getattr__(name: str) -> Any:
    if name not in NAMES:
        raise AttributeError(name)
    globals()[name] = pkgutil.resolve_name(NAMES[name])
    return globals()[name]
