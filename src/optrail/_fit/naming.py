"""Names for a method's instructions and values: the model's own, where known."""

from optrail._base import opnames
from optrail._fit.subject import Subject


def instruction_name(subject: Subject, number: int) -> str:
    call = subject.interface.method._instructions[number]
    operator = opnames.short(opnames.base(call.target or call.kind))
    return subject.layers.instructions.get(number, f"{operator} (instruction {number})")


def layer_that_uses(subject: Subject, index: int) -> str:
    method = subject.interface.method
    for number, call in enumerate(method._instructions):
        if any(index in (i, *method._values[i].members) for i in call.arguments):
            return instruction_name(subject, number)
    return f"value {index}"


def value_name(subject: Subject, index: int) -> str:
    interface = subject.interface
    value = interface.method._values[index]
    ports = {port.index: f"output {port.name}" for port in interface.outputs}
    ports |= {port.index: f"input {port.name}" for port in interface.inputs}
    ports |= {state.index: "state" for state in interface.state}
    kind = "output" if value.arena else "weight"
    name = subject.layers.values.get(index) or ports.get(index)
    name = name or f"{kind} of {layer_that_uses(subject, index)}"
    return f"{name} {list(value.shape)}"
