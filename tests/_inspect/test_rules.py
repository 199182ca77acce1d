"""The table of rules on pasted text, and the page that it points to."""

import re

import pasted_messages
import pytest
from docutils.nodes import make_id
from support import ROOT

from optrail._inspect.findings import pasted
from optrail._inspect.findings.rules import RULES, Evidence, kinds_of
from optrail._inspect.findings.wording import ADVICE

GUARD = "Could not guard on data-dependent expression Eq(u0, 1)"
NOT_CORE = "Operator torch._ops.aten.{} is not in Core ATen opset (https://pytorch.org)"
# fmt: off
MESSAGES = {
    "ImportError: cannot import name 'export_for_training' from 'torch.export' "
    "(/home/me/venv/torch/export/__init__.py)": "export-for-training",
    "module 'torch.export' has no attribute 'export_for_training'":
        "export-for-training",
    "Could not run 'aten::_thnn_fused_gru_cell' with arguments from the 'CPU' backend":
        "fused-cell",
    f"GuardOnDataDependentSymNode: {GUARD}": "data-dependent",
    f'File "transformer.py", line 9, in _detect_is_causal_mask\n  x\nError: {GUARD}':
        "causal-mask",
    "Constraints violated (b)!\n - your code specialized it to be a constant (1).":
        "example-size-one",
    "Constraints violated (t)!\n - your code specialized it to be a constant (10).":
        "length-not-dynamic",
    "Constraints violated (n)! Not all values of n satisfy the generated guard":
        "size-condition",
    NOT_CORE.format("cumprod.default"): "not-core-no-kernel",
    NOT_CORE.format("multinomial.default"): "random",
    NOT_CORE.format("_native_batch_norm_legit_functional.default"): "training-mode",
    "RuntimeError: Missing out variants: {'mylib::fused_gate'}": "no-out-variant",
    "Missing out variants: {'aten::lstm'}": "not-decomposed",
    "Missing out variants: {'aten::layer_norm'}": "not-decomposed",
    "TypeError: too many positional arguments": "example-count",
    "TypeError: missing a required argument: 'x'": "example-count",
    "The tensor attributes self.h, self.rnn._flat_weights[0] were assigned during "
    "export.": "python-state",
    "The tensor attributes self._flat_weights[0], self.my_flat_weights[1] were "
    "assigned during export.": "python-state",
    "x = torch.stft(audio, 8)\n" + NOT_CORE.format("unfold.default"): "stft",
    "x = torch.istft(z, 8)\n" + NOT_CORE.format("complex.default"): "istft",
    "Missing out variants: {'quantized_decomposed::add'}": "quantized-import",
    "The tensor attributes self.rnn._flat_weights[0] were assigned during export.":
        "harmless-weights",
    "The tensor attribute self.h was assigned during export.": "python-state",
    "[method.cpp:819] Missing operator: [0] aten::sort.values": "missing-kernel",
    "Failed to load method forward, error: 0x:14": "missing-kernel",
    "load_method failed with status 20": "missing-kernel",
    "method->set_inputs() for method 'forward' failed with error 0x10": "static-size",
    "Error::InvalidArgument": "invalid-argument",
    "execute returned 0x00000012": "invalid-argument",
    "Unhandled dtype UInt16 for mul.out\nfailed with error 0x12": "kernel-dtype",
    "Backend XnnpackBackend is not registered.": "not-found",
    "error 0x20": "not-found",
    "0x14": "missing-kernel",
    "Net.forward() takes 2 positional arguments but 3 were given": "extra-argument",
    "Memory allocation failed: 2176B requested (adjusted for alignment), 8B available":
        "out-of-memory",
    "Error 0x21": "out-of-memory",
    "error: 0x22": "access-failed",
    "Failed to load program, error: 0x:23": "invalid-program",
    "error: 0x23: PTE file relies on the constant_buffer path": "old-file",
    "Failed to load method forward, error: 0x2: external_data_map is null": "needs-ptd",
    "status 0x31": "delegate-error",
    "failed with error 0x1": "runtime-code",
    "ld: region `FLASH' overflowed by 81234 bytes": "flash-overflow",
    "app.elf section `.bss' will not fit in region `RAM'": "ram-overflow",
    "ld: region `DTCMRAM' overflowed by 8 bytes": "ram-overflow",
    "Warning (unrolled): the layer": "unrolled",
    "float-layers": "float-layers",
}
# fmt: on


@pytest.mark.parametrize("text", MESSAGES, ids=MESSAGES.values())
def test_a_pasted_message_finds_its_own_entry_first(text):
    assert pasted.entries_for(text)[0].kind == MESSAGES[text]
    assert (
        pasted.entries_for(text.replace(" ", " \r\n  ").upper())[0].kind
        == MESSAGES[text]
    )


@pytest.mark.parametrize(
    "text",
    ["", "lstm", "stft", "random", "aten::sort.values", "fault at 0x20001400", "0x140"]
    + ["error 200", "mask 0x1", "how do I use a PackedSequence", "20 steps"]
    + ["ValueError: cannot read 4 bytes at offset 0x10", "flags = 0x21"],
)
def test_a_near_miss_finds_nothing(text):
    assert pasted.entries_for(text) == []


WARNINGS = [
    "UserWarning: The tensor attributes self.rnn._flat_weights[0], "
    "self.rnn._flat_weights[1] were assigned during export.",
    "UserWarning: The tensor attribute self.h was assigned during export.",
    "Warning (unrolled): the layer",
]


@pytest.mark.parametrize("warning", WARNINGS)
def test_no_warning_outranks_any_error(warning):
    for kind, message in pasted_messages.MESSAGES:
        (alone, *_) = pasted.entries_for(message)
        for text in (f"{warning}\n{message}", f"{message}\n{warning}"):
            found = pasted.entries_for(text)
            assert found[0] == alone, kind
            assert pasted.HARMLESS not in [entry.kind for entry in found]


def test_the_fix_for_plain_c_offers_no_flag_that_fit_lacks():
    assert "--kernels" not in pasted.entry("no-c-kernel").fix


def test_an_entry_names_the_operators_and_words_its_fix_for_them():
    found = pasted.entries_for("Missing out variants: {'my::a', 'my::b'}")[0]
    assert found.operators == ("my::a", "my::b") and "`my::a`, `my::b`" in found.cause
    log = "Program::load_method Missing operator: [0] aten::sort.values"
    found = pasted.entries_for(log)[0]
    assert (
        found.operators == ("aten::sort.values",) and "largest=descending" in found.fix
    )


def test_a_live_error_must_also_be_of_the_right_class():
    assert list(kinds_of(Evidence(GUARD, ("KeyError",)))) == []
    assert list(kinds_of(Evidence(GUARD, ("GuardOnDataDependentSymNode",)))) == [
        "data-dependent"
    ]


def test_patterns_use_nothing_that_javascript_reads_differently():
    table = pasted.search_table()
    assert {rule.pasted for rule in RULES} <= {row["pattern"] for row in table}
    for row in table:
        assert not re.search(r"\(\?[^:=!]|\\[AZz]|[*+?}]\+|\{,", row["pattern"])
    for entry in pasted.search_entries().values():
        assert "{" not in entry["cause"] + entry["fix"]


def test_every_kind_has_its_entry_under_its_own_heading():
    page = (ROOT / "docs" / "errors.md").read_text()
    sections = {
        make_id(section.partition("\n")[0]): section for section in page.split("\n### ")
    }
    for kind, advice in ADVICE.items():
        shown = rf'\{{finding\}} {kind}\n|explain\("{kind}"'
        assert re.search(shown, sections[advice.anchor]), kind
        assert kind in {entry.kind for entry in pasted.entries_for(advice.title)}
