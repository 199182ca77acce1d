"""The parts of ExecuTorch's program.fbs that the reader uses, under their names there.

Each class is a table, and each of its numbers a field's slot. The schema only ever
gains fields while its identifier is ET12. tests/_pte/test_pte.py holds these against
the installed schema.
"""

#: The slots of a table whose only field is a union: a value or an instruction.
UNION_TYPE, UNION_TABLE = 0, 1
#: The slot of a table with one field: a scalar, a string, a list or a free.
ONLY_FIELD = 0

VALUE_KINDS = {
    1: "Null",
    2: "Int",
    3: "Bool",
    4: "Double",
    5: "Tensor",
    6: "String",
    7: "IntList",
    8: "DoubleList",
    9: "BoolList",
    10: "TensorList",
    11: "OptionalTensorList",
}
INSTRUCTION_KINDS = {1: "kernel", 2: "delegate", 3: "move", 4: "jump", 5: "free"}
#: Values of `Tensor.SHAPE_DYNAMISM`.
STATIC_SHAPE, UNBOUNDED_SHAPE = 0, 2
#: The value of `ExtraTensorInfo.LOCATION` for data in a .ptd file.
EXTERNAL_LOCATION = 1


class Program:
    EXECUTION_PLAN = 1
    CONSTANT_BUFFER = 2
    BACKEND_DELEGATE_DATA = 3
    SEGMENTS = 4
    CONSTANT_SEGMENT = 5
    MUTABLE_DATA_SEGMENTS = 6


class Buffer:
    """A delegate's inline data has the same slot."""

    STORAGE = 0


class DataSegment:
    OFFSET = 0
    SIZE = 1


class SubsegmentOffsets:
    SEGMENT_INDEX = 0
    OFFSETS = 1


class ExecutionPlan:
    NAME = 0
    CONTAINER_META_TYPE = 1
    VALUES = 2
    INPUTS = 3
    OUTPUTS = 4
    CHAINS = 5
    OPERATORS = 6
    DELEGATES = 7
    NON_CONST_BUFFER_SIZES = 8


class ContainerMetadata:
    ENCODED_INP_STR = 0
    ENCODED_OUT_STR = 1


class Operator:
    NAME = 0
    OVERLOAD = 1


class BackendDelegate:
    ID = 0


class Chain:
    INSTRUCTIONS = 2


class Tensor:
    SCALAR_TYPE = 0
    SIZES = 2
    DIM_ORDER = 3
    DATA_BUFFER_IDX = 5
    ALLOCATION_INFO = 6
    SHAPE_DYNAMISM = 8
    EXTRA_TENSOR_INFO = 9


class AllocationDetails:
    MEMORY_ID = 0
    MEMORY_OFFSET_LOW = 1
    MEMORY_OFFSET_HIGH = 2


class ExtraTensorInfo:
    MUTABLE_DATA_SEGMENTS_IDX = 0
    LOCATION = 2


class KernelCall:
    """A delegate's call has the same slots."""

    OP_INDEX = 0
    ARGS = 1


class MoveCall:
    MOVE_FROM = 0
    MOVE_TO = 1


class JumpFalseCall:
    COND_VALUE_INDEX = 0
    DESTINATION_INSTRUCTION = 1
