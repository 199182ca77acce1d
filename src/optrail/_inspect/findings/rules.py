"""The one ordered table that turns an error into a kind of fault.

The diagnosis, `optrail why` and the site's search all read it, so a pattern must mean
the same to JavaScript's RegExp. Letter case is ignored, and a run of white space is
one space. The first rule that matches is the diagnosis.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from optrail._inspect.findings.wording import ADVICE


class Evidence(NamedTuple):
    """What a rule may look at. None of it is the user's source text."""

    message: str
    #: The exception's class and its bases.
    types: tuple[str, ...] = ()
    #: The frames outside the user's code, as a traceback prints them.
    frames: str = ""


class Rule(NamedTuple):
    """What marks an error as of one kind of fault."""

    kind: str
    #: A pattern that the error's message must have.
    message: str
    #: The exception classes to which it applies, with `|` between; empty for all.
    classes: str = ""
    #: A pattern that a frame of the traceback must have.
    frame: str = ""
    #: True if there is a surer test than this rule when the model is at hand.
    pasted_only: bool = False
    #: True if the message is only a warning, after which the script goes on.
    is_warning: bool = False

    def matches(self, evidence: Evidence) -> bool:
        """Whether a live error has this rule's class, frame and message."""
        if self.classes and set(self.classes.split("|")).isdisjoint(evidence.types):
            return False
        if not re.search(self.frame, one_line(evidence.frames)):
            return False
        return bool(re.search(self.message, one_line(evidence.message), re.IGNORECASE))

    @property
    def pasted(self) -> str:
        """The pattern for pasted text, in which a frame is just more text."""
        if self.frame:
            return f"^(?=.*(?:{self.frame}))(?=.*(?:{self.message}))"
        return self.message


#: The words before an error code, as in "error: 0x14" or "status code=20".
_CODE_LABEL = r"\b(?:error|err|status|result)(?: code)?[ :=(]+"
#: Other places where a number is likely a code, and not an offset or a mask.
_CODE_CONTEXT = (
    rf"(?:^|{_CODE_LABEL}|\b(?:returned|returns|with|got) |\bfailed\b.{{0,120}}: )"
)
#: Below this, as with 0x1, a number could be anything.
_LEAST_DISTINCTIVE_CODE = 0x10
#: The names that mean a runtime error even without `Error::` before them.
_DISTINCTIVE_NAMES = (
    "OperatorMissing",
    "MemoryAllocationFailed",
    "InvalidProgram",
    "InvalidExternalData",
)


def _runtime_codes(kind: str, *codes: tuple[int, str]) -> Rule:
    """The rule for runtime errors, each a number and a name, as programs print them."""
    patterns = []
    for number, name in codes:
        in_hex = rf"0x:?0*{number:x}\b"
        by_name = rf"Error::{name}\b"
        if number >= _LEAST_DISTINCTIVE_CODE:
            in_decimal = rf"{number}\b"
            patterns += [_CODE_CONTEXT + in_hex, by_name, _CODE_LABEL + in_decimal]
        else:
            patterns += [_CODE_LABEL + in_hex, by_name]
        if name in _DISTINCTIVE_NAMES:
            patterns.append(rf"\b{name}\b")
    return Rule(kind, "|".join(patterns), pasted_only=True)


_DATA = r"data[- ]dependent (?:expression|branching|control|operator)|GuardOnDataDepend"
_TRACING = (
    "GuardOnDataDependentSymNode|TorchDynamoException|UncapturedHigherOrderOpError"
)
_CONSTRAINT = "UserError|ConstraintViolationError|ValueError"
_FIXED = r"specialized it to be a constant|inferred to be a constant"
_NOT_CORE = r"is not (?:in )?(?:the )?(?:Core ATen|Aten Canonical)"
_NO_OUT = r"Missing out variants"
_FAKE_SIZE = r"must be tuple of ints, ?but got FakeTensor"
_UNKNOWN_CLASS = r"Unsupported input type|in output, which is not a known type"
_NAMELESS = r"No registered serialization name|TreeSpec of namedtuple class"
_GRAD = r"leaf Variable that requires grad is being used in an in-place operation"
_TOO_MANY = r"forward\(\) takes \d+ positional arguments? but \d+ were given"
_ASSIGNED = "assigned during export"
#: Export's list of assigned attributes, with one that is no recurrent layer's weight.
_OWN_STATE = (
    rf"\bself\.(?!(?:\S*\.)?_flat_weights\[)[^\s,]+"
    rf"(?:, [^\s,]+)* (?:was|were) {_ASSIGNED}"
)
#: What `torch.stft` and `torch.istft` are made of. Their errors name only these parts.
_STFT_PARTS = (
    rf"aten\.(?:unfold|view_as_real|_fft_r2c)\.default {_NOT_CORE}|"
    r"(?:Missing operator|kernel)\S* (?:\[\d+\] )?'?aten::_fft_r2c|"
    r"mismatched dtypes.*aten\.(?:abs|angle)\.default.*torch\.complex"
)
_ISTFT_PARTS = (
    rf"aten\.(?:complex|view_as_complex|unfold_backward|_fft_c2r)\.default {_NOT_CORE}"
)
#: The condition on the length that framing adds, such as `1 % (1 + n // hop) != 0`.
_FRAME_COUNT_GUARD = r"generated guard \(*1 % \(.{0,120}// \d+\)+ != 0"
_NO_KERNEL = r"Missing operator|kernel '\S+' not found|corresponding operator regist"

# fmt: off
RULES = (
    Rule("export-for-training",
         r"(?:import name|attribute) '?export_for_training|^export_for_training$"),
    Rule("fused-cell", r"Could not run '?aten::_thnn_fused_(?:lstm|gru)_cell"),

    Rule("stft", _FRAME_COUNT_GUARD, pasted_only=True),
    Rule("stft", _STFT_PARTS, frame=r"\bstft\(", pasted_only=True),
    Rule("istft", _ISTFT_PARTS, frame=r"\bistft\(", pasted_only=True),
    Rule("causal-mask", _DATA, _TRACING, r"in _detect_is_causal_mask"),
    Rule("distribution-checks", _DATA, _TRACING,
         r"distributions.distribution\.py\W+line \d+, in (?:__init__|_validate)"),
    Rule("packed-sequence", ".",
         frame=r"utils.rnn\.py\W+line \d+, in _?(?:pack|pad_packed|unpack)_"),
    Rule("packed-sequence", f"{_FAKE_SIZE}|{_DATA}",
         frame=r"modules.rnn\.py\W+line \d+, in forward"),
    Rule("packed-sequence", _FAKE_SIZE, pasted_only=True),
    Rule("data-dependent", _DATA, _TRACING),
    Rule("data-dependent", _FAKE_SIZE, "TypeError"),
    Rule("leaves-pytorch",
         r"numpy\(\) is not supported for tensor subclasses|Can't call numpy\(\) on|"
         r"Unsupported input type <class 'numpy\."),
    Rule("eager-quantization", r"(?:PackedParams|CellParams)Base.*__obj_flatten__"),
    Rule("eager-quantization", r"__obj_flatten__", pasted_only=True),
    Rule("example-count",
         r"TypeError: (?:too many positional arguments|missing a required argument)|"
         r"^too many positional arguments$", pasted_only=True),
    Rule("extra-argument", _TOO_MANY, pasted_only=True),
    Rule("scripted-part", _TOO_MANY, pasted_only=True),
    Rule("no-fake-kernel", r"no fake impl(?:ementation)? (?:or Meta kernel )?regist"),
    Rule("unregistered-class", _UNKNOWN_CLASS, pasted_only=True),
    Rule("container-type", f"{_UNKNOWN_CLASS}|{_NAMELESS}"),
    Rule("unregistered-class", _NAMELESS, pasted_only=True),
    Rule("example-size-one",
         rf"(?:{_FIXED}) \([01]\)|0/1 specialized due to hint", _CONSTRAINT),
    Rule("length-not-dynamic", f"{_FIXED}|tracing inferred a static shape",
         _CONSTRAINT),
    Rule("size-condition",
         r"Constraints violated|conflicts between user-specified ranges", _CONSTRAINT),
    Rule("bad-dynamic-shapes",
         r"dynamic-shapes-validation|When .?dynamic_shapes.? is specified|"
         r"structure of .inputs. and .dynamic_shapes|\d+ not in range \[", _CONSTRAINT),
    Rule("python-state", r"is mutated in the forward method|Mutating module attribute"),
    Rule("python-state", rf"{_OWN_STATE}|^(?!.*flat.weights).*{_ASSIGNED}",
         pasted_only=True, is_warning=True),
    Rule("harmless-weights", rf"^(?!.*{_OWN_STATE})(?=.*_flat_weights).*{_ASSIGNED}",
         is_warning=True),

    Rule("training-mode", rf"batch_norm_legit_functional\S* {_NOT_CORE}",
         pasted_only=True),
    Rule("random",
         rf"aten\.(?:multinomial|normal|rand\w*|exponential|uniform)\.\w+ {_NOT_CORE}",
         pasted_only=True),
    Rule("not-core-no-kernel", _NOT_CORE),
    Rule("not-core", _NOT_CORE, pasted_only=True),
    Rule("edge-dtype", r"Tensor inputs with mismatched dtypes"),

    Rule("quantized-import", rf"{_NO_OUT}.*quantized_decomposed::", pasted_only=True),
    Rule("not-decomposed", rf"{_NO_OUT}[^}}]*aten::", pasted_only=True),
    Rule("no-out-variant", _NO_OUT),
    Rule("state-requires-grad", _GRAD, "RuntimeError"),
    Rule("written-input", _GRAD, pasted_only=True),
    Rule("written-input", r"does not point to a user input that exists"),
    Rule("while-loop", r"Unsupported control flow operator: while_loop"),
    Rule("frozen-length", r"\bshape_dynamism\b"),
    Rule("frozen-batch", r"_ViewSpec is incompatible|The batch size must be static"),

    Rule("input-layout",
         r"should be contiguous|0 in strides is not supported|"
         r"must have a dense, non-overlapping layout"),
    Rule("old-file", r"constant_buffer"),
    Rule("needs-ptd", r"(?:external|named)_data_map is null"),
    Rule("missing-kernel", _NO_KERNEL),
    Rule("stft", _STFT_PARTS, pasted_only=True),
    Rule("istft", _ISTFT_PARTS, pasted_only=True),
    Rule("kernel-dtype", r"Unhandled dtype"),
    Rule("kernel-layout", r"Check failed.{0,200}dim[ _]order|different dim orders"),
    Rule("static-size",
         r"Attempted to resize a (?:static|bounded) tensor|Error resizing tensor at "
         r"input|Attempted to change the tensor rank"),
    Rule("invalid-argument", r"must be aligned to|has unexpected scalar type|"
         r"has dtype \w+ but the method expects"),
    Rule("kernel-registry", r"larger than the limit|Re-registering \S+"),
    Rule("not-found", r"Backend \S+ is not registered"),
    Rule("out-of-memory",
         r"Memory allocation failed|Failed to allocate|\d+B requested|"
         r"offset_bytes.{0,80}allocator size"),
    Rule("invalid-program", r"Program identifier|File size is too small"),
    Rule("flash-overflow",
         r"region \W?\w*(?:flash|rom|itcm)\w*\W? overflowed|"
         r"will not fit in region \W?\w*(?:flash|rom|itcm)|"
         r"section \W?\.(?:text|rodata)\W? will not fit"),
    Rule("ram-overflow",
         r"region \W?\w*(?:ram|dtcm)\w*\W? overflowed|"
         r"will not fit in region \W?\w*(?:ram|dtcm)|"
         r"section \W?\.(?:bss|data|_user_heap_stack)\W? will not fit"),
    _runtime_codes("static-size", (0x10, "NotSupported")),
    _runtime_codes("missing-kernel", (0x14, "OperatorMissing")),
    _runtime_codes("kernel-registry", (0x15, "RegistrationExceedingMaxKernels"),
                   (0x16, "RegistrationAlreadyRegistered")),
    _runtime_codes("not-found", (0x20, "NotFound")),
    _runtime_codes("out-of-memory", (0x21, "MemoryAllocationFailed")),
    _runtime_codes("access-failed", (0x22, "AccessFailed")),
    _runtime_codes("invalid-program", (0x23, "InvalidProgram")),
    _runtime_codes("needs-ptd", (0x24, "InvalidExternalData")),
    _runtime_codes("delegate-error", (0x30, "DelegateInvalidCompatibility"),
                   (0x31, "DelegateMemoryAllocationFailed"),
                   (0x32, "DelegateInvalidHandle")),
    Rule("execute-failed", r"Check failed \(|KernelCall failed at instruction"),
    _runtime_codes("invalid-argument", (0x12, "InvalidArgument")),
    _runtime_codes("runtime-code", (0x1, "Internal"), (0x2, "InvalidState"),
                   (0x11, "NotImplemented"), (0x13, "InvalidType"),
                   (0x25, "OutOfResources")),
)
# fmt: on


def one_line(text: str) -> str:
    """The text with one space for each run of white space, as the rules expect it."""
    return " ".join(text.split())


def kinds_of(evidence: Evidence) -> Iterator[str]:
    """The kinds that an error which `inspect` has met may be of, likeliest first."""
    for rule in RULES:
        inspect_can_meet_it = ADVICE[rule.kind].stage != "elsewhere"
        if inspect_can_meet_it and not rule.pasted_only and rule.matches(evidence):
            yield rule.kind
