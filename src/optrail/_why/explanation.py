"""What `why` found, and how it is shown."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from optrail._base import opnames
from optrail._base.errors import shortened
from optrail._display.blocks import Block, MultilineParagraph, Paragraph, Table, View
from optrail._display.json import document, pick
from optrail._display.values import code_list
from optrail._inspect.findings.pasted import ANY_ERROR, ErrorsPageEntry
from optrail._kernels import kernel_lists
from optrail._why import trials
from optrail._why.facts import OperatorFacts
from optrail._why.trials import SampleTrial
from optrail._why.verdicts import Verdict

_MOST_EXCEPTIONS = 3
_UNKNOWN_ERROR = (
    "optrail does not know this error. Run `optrail inspect` on the model to find the "
    "stage and the line at which it stops."
)
_HEADERS = (
    "Overload",
    "Runs",
    "Core",
    "Composite",
    "Decomposed",
    "Out variant",
    "Lists",
)
#: The label and the tone of a verdict, by whether it runs.
_LABELS = {
    True: ("Runs:", "ok"),
    False: ("Does not run:", "error"),
    None: ("Not known:", "warning"),
}
_OUTCOMES = {
    trials.RUNS: "runs on the portable kernels",
    trials.NOT_RUN: "has its kernels, but Python cannot pass its inputs to the runtime",
    "export": "is refused by `torch.export`",
    "edge": "is refused by `to_edge`",
    "executorch": "is refused by `to_executorch`",
    "kernels": "lowers, but does not load",
    "execute": "loads, but fails in a kernel",
    "compare": "runs, but its result differs from eager PyTorch's",
}
_BEFORE_CULPRITS = {
    "edge": "Core ATen lacks",
    "executorch": "there is no out variant of",
    "kernels": "no portable kernel implements",
}


@dataclass(frozen=True)
class Explanation(View):
    """What :func:`why` found for one query. It displays as a verdict and a table."""

    #: The text that was asked about.
    query: str
    #: The operator's overloads. For a layer, the overloads that the layer calls.
    overloads: tuple[OperatorFacts, ...]
    #: Similar names, when nothing was found.
    suggestions: tuple[str, ...]
    #: The kernel lists that were read.
    kernel_lists: tuple[str, ...]
    # The verdict on the query as a whole, and then on each of `overloads`.
    _verdict: Verdict = field(default=Verdict(), repr=False)
    _overload_verdicts: tuple[Verdict, ...] = field(default=(), repr=False)
    # What the errors page says, if the query is an error message.
    _entries: tuple[ErrorsPageEntry, ...] = field(default=(), repr=False)
    _culprit_has_kernel: bool = field(default=False, repr=False)

    @property
    def found(self) -> bool:
        """Whether the query names an operator, or is a known error message."""
        return bool(self.overloads or self._entries)

    @property
    def core(self) -> bool:
        """Whether any of the overloads is Core ATen."""
        return any(facts.core for facts in self.overloads)

    @property
    def runs(self) -> bool | None:
        """Whether a sample call runs on the portable kernels; None if not known."""
        return self._verdict.runs

    @property
    def becomes(self) -> tuple[str, ...]:
        """The operators of that call's ``.pte``; empty if there is none."""
        return self._verdict.becomes

    def _blocks(self) -> list[Block]:
        return why_blocks([self])


def why_blocks(answers: list[Explanation]) -> list[Block]:
    """Lay out several answers, and say once which kernel lists were not read."""
    blocks = [block for answer in answers for block in _answer_blocks(answer)]
    read = answers[0].kernel_lists
    unread = [name for name in kernel_lists.IN_CHECKOUT if name not in read]
    if unread and any(answer.overloads for answer in answers):
        text = f"Kernel lists not read: {', '.join(unread)}."
        blocks.append(Paragraph(f"{text} To read them, {kernel_lists.HOW_TO_GET}."))
    return blocks


def _answer_blocks(answer: Explanation) -> list[Block]:
    """Lay out one answer: a message's causes, then the verdict and the overloads."""
    if not answer.found:
        return [_not_found(answer)]
    blocks = _entry_blocks(answer)
    if answer.overloads:
        blocks += _verdict_blocks(answer)
        blocks += [_overloads_paragraph(answer), _overloads_table(answer)]
    return blocks


def _entry_blocks(answer: Explanation) -> list[Block]:
    """Lay out the possible causes of a pasted error, and then its warnings."""
    blocks: list[Block] = []
    knows_the_error = any(not entry.is_warning for entry in answer._entries)
    if ANY_ERROR.search(answer.query) and not knows_the_error:
        blocks.append(Paragraph(_UNKNOWN_ERROR, "Unknown error:", "error"))
    for index, entry in enumerate(answer._entries):
        if entry.is_warning:
            word = "Warning"
        elif index == 0:
            word = "Error"
        else:
            word = "Or"
        blocks.append(Paragraph(entry.cause, f"{word} ({entry.kind}):", "note"))
        if entry.fix:
            blocks.append(MultilineParagraph(entry.fix, "Fix:"))
    return blocks


def _not_found(answer: Explanation) -> Paragraph:
    if ANY_ERROR.search(answer.query):
        return Paragraph(_UNKNOWN_ERROR, "No such operator or message:", "error")
    text = f"{shortened(answer.query, 200)!r}."
    if answer.suggestions:
        text += f" Did you mean {code_list(answer.suggestions)}?"
    what = "operator or message" if len(answer.query.split()) > 1 else "operator"
    return Paragraph(text, f"No such {what}:", "error")


def _outcome_sentence(trial: SampleTrial) -> str:
    text = f"`{trial.call}` {_OUTCOMES[trial.outcome]}"
    if trial.culprits:
        text += f": {_BEFORE_CULPRITS[trial.outcome]} {code_list(trial.culprits)}"
    return f"{text}."


def _verdict_blocks(answer: Explanation) -> list[Block]:
    """Say whether the sample call runs, what it becomes, and which calls differ."""
    verdict = answer._verdict
    if verdict.trial is None:
        text = (
            f"no sample call of `{answer.overloads[0].name}` was lowered. To find out, "
            "run `optrail inspect` on a model that calls the operator."
        )
        return [Paragraph(text, *_LABELS[None])]
    blocks: list[Block] = [*verdict_paragraphs(verdict)]
    if verdict.trial.outcome == "edge" and answer._culprit_has_kernel:
        text = (
            "The operator has a portable kernel, so you can tell `to_edge` to accept "
            "it. `optrail why not-core` shows how."
        )
        blocks.append(Paragraph(text, "Fix:"))
    return blocks


def verdict_paragraphs(verdict: Verdict) -> list[Paragraph]:
    """The outcome of a sample call, its operators, and the calls that end otherwise."""
    assert verdict.trial
    paragraphs = [Paragraph(_outcome_sentence(verdict.trial), *_LABELS[verdict.runs])]
    if verdict.becomes or verdict.runs:
        names = code_list(map(opnames.short, verdict.becomes)) or "no operator at all"
        paragraphs.append(Paragraph(f"{names}.", "Becomes:"))
    for trial in verdict.exceptions[:_MOST_EXCEPTIONS]:
        paragraphs.append(Paragraph(_outcome_sentence(trial), "But:"))
    return paragraphs


def _overloads_paragraph(answer: Explanation) -> Paragraph:
    """Introduce the table by describing the overload that the query likely means."""
    trial = answer._verdict.trial
    tried = trial.main_overload if trial else None
    is_layer_of_several = trial and tried is None and len(answer.overloads) > 1
    if is_layer_of_several:
        return Paragraph("Its exported graph calls these overloads.")

    def likelihood(facts: OperatorFacts) -> tuple[bool, bool, bool]:
        is_usual_overload = facts.name.endswith((".default", ".input"))
        return facts.name == tried, facts.core, is_usual_overload

    likeliest = max(answer.overloads, key=likelihood)
    return Paragraph(_description(likeliest), f"`{likeliest.name}`", "note")


def _overloads_table(answer: Explanation) -> Table:
    """A row of facts for each overload that the query names."""
    rows = []
    for facts, verdict in zip(answer.overloads, answer._overload_verdicts, strict=True):
        if facts.out_variant == facts.name:
            out_variant = "itself"
        elif facts.out_variant:
            out_variant = _as_code(facts.out_variant)
        else:
            out_variant = None
        rows.append(
            (
                _as_code(facts.name),
                "not known" if verdict.runs is None else verdict.runs,
                facts.core,
                facts.composite,
                facts.decomposed,
                out_variant,
                ", ".join(facts.lists) or None,
            )
        )
    return Table(_HEADERS, rows)


def _as_code(name: str) -> str:
    return f"`{name.removeprefix('aten::')}`"


def _description(facts: OperatorFacts) -> str:
    """Say what lowering does with an overload. The text follows the overload's name."""
    if "built in" in facts.lists:
        return "is built into every runtime, so no kernel list needs to have it."
    if facts.lists:
        listed = f"is in these kernel lists: {', '.join(facts.lists)}."
    else:
        listed = "is in none of the kernel lists that were read."
    if facts.out_variant == facts.name:
        of_what = f" of `{facts.out_variant_of}`" if facts.out_variant_of else ""
        return f"is the out variant{of_what}, the name that a `.pte` uses. It {listed}"
    if facts.decomposed:
        return (
            "is decomposed into simpler operators before any kernel is chosen, so only "
            "those operators need kernels."
        )

    is_core = "is Core ATen." if facts.core else "is not Core ATen."
    reaches_the_pte = facts.core and facts.out_variant
    is_in_place = opnames.base(facts.name).endswith("_") and "__" not in facts.name
    if facts.composite and not reaches_the_pte:
        return f"{is_core} PyTorch defines it in terms of other operators."
    if is_in_place and not reaches_the_pte:
        return f"{is_core} Lowering replaces this in-place call with one that copies."
    if facts.out_variant:
        return f"{is_core} Its out variant, `{facts.out_variant}`, {listed}"
    if facts.lists:
        return f"{is_core} It {listed}"
    return f"{is_core} It has no out variant."


def _answer_json(answer: Explanation) -> dict[str, Any]:
    """One item of the JSON's `operators`."""
    messages = [pick(entry, "kind title cause fix anchor") for entry in answer._entries]
    pairs = zip(answer.overloads, answer._overload_verdicts, strict=True)
    overloads = [asdict(facts) | verdict.json_fields() for facts, verdict in pairs]
    return {
        **pick(answer, "query found core"),
        **answer._verdict.json_fields(),
        **pick(answer, "suggestions kernel_lists"),
        "messages": messages,
        "overloads": overloads,
    }


def why_json(answers: Sequence[Explanation]) -> str:
    """The answers as `optrail why --json` prints them."""
    return document({"operators": [_answer_json(answer) for answer in answers]})
