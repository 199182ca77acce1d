"""Facts about the two kernel lists that the wheel omits, for when they are absent.

tests/_kernels/test_kernels.py holds each fact against the real file, if it is there.
"""

RELEASE = "1.4.1"
SHA256 = {
    "aten": "61748b072951df0e12a1d92a3f21c0db10282727304654a418fda4857c8faceb",
    "optimized": "11c9bfe5db94f7d405c07056958b680681df2474b6693ffd8c460985a2004bb2",
}
ATEN_ENTRIES = 225
#: No entry of the ATen list has one of these in its name.
ATEN_LACKS = ("lstm", "gru", "rnn")
_COMPARED = """
    add.out addmm.out cat.out full.out mul.out sigmoid.out tanh.out permute_copy.out
    slice_copy.Tensor_out split_with_sizes_copy.out squeeze_copy.dims_out
    unsqueeze_copy.out select_copy.int_out view_copy.out zeros.out sort.values
"""
#: The operators that the guide's comparison shows. The portable list lacks the last.
ATEN_HAS = frozenset(f"aten::{name}" for name in _COMPARED.split())


def in_aten_list(operator: str) -> bool | None:
    """Whether the ATen list has an operator; None where nothing is recorded."""
    if operator in ATEN_HAS:
        return True
    if any(word in operator for word in ATEN_LACKS):
        return False
    return None
