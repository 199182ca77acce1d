"""Prices a model for its slowest input, which the example need not be.

Most kernels take the same time on any data. Each of the others is run on the candidates
that its call lists, and priced at the slowest. A branch is priced at its costlier arm.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from optrail._compiler.ir.nodes import Branch, FunctionCall, Loop, Node, walk
from optrail._compiler.ir.slow_inputs import filled
from optrail._compiler.translation import Translation
from optrail._target.costs import Cost, Place, Profile, total
from optrail._target.image import Image
from optrail._target.interface import Interface
from optrail._target.measure import Measurement
from optrail._target.probing import Planted, Prober, Write

#: For some calls, by their line, the number of a candidate among their slow inputs.
_Choice = Mapping[int, int]


def at_worst(
    run: Measurement,
    c: Translation,
    interface: Interface,
    image: Image,
    link: Callable[[Mapping[str, str]], Image],
) -> Measurement:
    """``run`` is of ``image``. ``link`` builds another image from the model's files."""
    nodes = c.nodes
    varying = {
        line: node
        for line, node in nodes.items()
        if isinstance(node, FunctionCall) and node.slow_inputs
    }
    has_branch = any(isinstance(node, Branch) for node in nodes.values())
    if not varying and not has_branch:
        return run
    if has_branch:
        image = link(c.printed(both_arms=True).texts)
    prober, worst = Prober(image, interface, c.lookup_tables), _WorstByLine(run.profile)
    # A check that failed would end the run, so each always gets data that passes.
    checks = {line: 0 for line, call in varying.items() if call.is_check}

    def tried(choice: _Choice, skip_others: bool = True) -> Profile:
        planted = _planted(c, varying, {**choice, **checks})
        profile = prober.count(planted, skip_others=skip_others)
        worst.include(profile)
        return profile

    if has_branch:
        tried({}, skip_others=False)
    _try_candidates(varying, tried)
    worst.drop_cheaper_arms(c.program.run, {node: line for line, node in nodes.items()})
    stack_bytes = max(run.stack_bytes, prober.stack_bytes)
    return replace(run, profile=worst.profile, stack_bytes=stack_bytes)


def _try_candidates(
    calls: Mapping[int, FunctionCall], tried: Callable[[_Choice], Profile]
) -> None:
    """Of calls that are alike, one tries every candidate, and the rest the slowest."""
    alike = defaultdict(list)
    for line, call in calls.items():
        literals = tuple(each for each in call.arguments if isinstance(each, str))
        constants = tuple(each for each in call.reads if each.buffer.kind == "weight")
        alike[call.kernel, literals, constants].append(line)
    counts = {lines[0]: len(calls[lines[0]].slow_inputs) for lines in alike.values()}
    cycles: dict[int, list[int]] = defaultdict(list)
    for number in range(max(counts.values(), default=0)):
        choice = {line: number for line, count in counts.items() if number < count}
        costs = _by_line(tried(choice))
        for line in choice:
            cycles[line].append(total(costs[line].values()).cycles)
    rest: dict[int, int] = {}
    for first, *others in alike.values():
        rest |= dict.fromkeys(others, cycles[first].index(max(cycles[first])))
    if rest:
        tried(rest)


def _planted(
    c: Translation, calls: Mapping[int, FunctionCall], choice: _Choice
) -> Planted:
    planted = {}
    for line, number in choice.items():
        call, writes = calls[line], []
        for tensor, filling in zip(call.reads, call.slow_inputs[number], strict=False):
            buffer = tensor.buffer
            if buffer.kind != "weight":
                data = filled(filling, buffer.size, buffer.dtype).tobytes()
                writes.append(Write(*c.address_of(buffer), data))
        planted[line] = writes
    return planted


def _by_line(profile: Profile) -> dict[int, dict[Place, Cost]]:
    lines: dict[int, dict[Place, Cost]] = defaultdict(dict)
    for place, cost in profile.items():
        lines[place.line][place] = cost
    return lines


class _WorstByLine:
    """For each line of the run function, its costs in the run where it was slowest."""

    def __init__(self, profile: Profile) -> None:
        self._lines = _by_line(profile)

    @property
    def profile(self) -> Profile:
        return {p: cost for line in self._lines.values() for p, cost in line.items()}

    def include(self, profile: Profile) -> None:
        for line, costs in _by_line(profile).items():
            if total(costs.values()).cycles > self._cycles([line]):
                self._lines[line] = costs

    def drop_cheaper_arms(self, block: list[Node], line_of: Mapping[Node, int]) -> None:
        for node in block:
            if isinstance(node, Loop):
                self.drop_cheaper_arms(node.body, line_of)
            elif isinstance(node, Branch):
                arms = []
                for arm in (node.body, node.otherwise):
                    self.drop_cheaper_arms(arm, line_of)
                    arms.append([line_of[n] for n in walk(arm) if n in line_of])
                for line in min(arms, key=self._cycles):
                    self._lines.pop(line, None)

    def _cycles(self, lines: Iterable[int]) -> int:
        costs = (cost for line in lines for cost in self._lines[line].values())
        return total(costs).cycles
