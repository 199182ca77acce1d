"""Running a model with its sums in float64.

PyTorch's pools add in one float32, which loses the signal under an offset: the mean of
4,000 readings of 101,325 ± 3 is off by 2. Firmware that does better is not wrong.
"""

from typing import Any

import torch

from optrail._torch.job import map_tensors, tensors_in
from optrail._torch.upstream import TorchDispatchMode

aten = torch.ops.aten
_SUMMING = {
    *(aten.sum, aten.mean, aten.cumsum, aten.linalg_vector_norm),
    *(aten.var, aten.std, aten.var_mean, aten.std_mean),
    *(aten.avg_pool2d, aten.avg_pool3d),
    *(aten._adaptive_avg_pool2d, aten._adaptive_avg_pool3d),
    *(aten.native_layer_norm, aten.native_group_norm, aten.native_batch_norm),
}


class ExactSums(TorchDispatchMode):
    """Computes each reduction, pool and norm in float64, and rounds its result."""

    supports_higher_order_operators = True

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_sum = getattr(operator, "overloadpacket", None) in _SUMMING
        is_float32 = {tensor.dtype for tensor in tensors_in(args)} == {torch.float32}
        if not (is_sum and is_float32) or kwargs.get("dtype") or "out" in kwargs:
            return operator(*args, **kwargs)
        result = operator(*map_tensors(torch.Tensor.double, args), **kwargs)
        return map_tensors(torch.Tensor.float, result)
