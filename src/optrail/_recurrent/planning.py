"""Memory planning that reserves no RAM for the weights of a loop."""

import torch
from executorch.exir import memory
from executorch.exir.pass_base import PassResult
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.tensor import TensorSpec
from torch.export import ExportGraphSignature
from torch.fx import GraphModule, Node


class ScanPlanningPass(MemoryPlanningPass):
    """ExecuTorch's memory planner, minus the room it reserves for a loop's weights.

    The stock planner gives every input of a ``scan`` body a place in the planned
    arena. The weights are such inputs, yet the program reads them where they lie in
    the ``.pte``, so that place is never used. This pass leaves them out::

        config = ExecutorchBackendConfig(
            memory_planning_pass=optrail.ScanPlanningPass()
        )
        pte = to_edge(program).to_executorch(config).buffer

    It takes the arguments of ``MemoryPlanningPass``, and works for any ``scan``, not
    only those from ``as_scan``. A program with none is planned as usual.

    Lowering raises ``ValueError`` if a body that you wrote takes a view of its state
    or of a tensor from outside the loop. The stock planner accepts that, and in
    ExecuTorch 1.4.1 the program then gives wrong results.
    """

    def run(
        self,
        graph_module: GraphModule,
        graph_signature: ExportGraphSignature | None = None,
    ) -> PassResult:
        """Plan one method. ``to_executorch`` calls this."""
        # Parents come first, so a weight is followed into nested loops.
        for module in graph_module.modules():
            if isinstance(module, GraphModule):
                _mark_constant_inputs(module)
        return super().run(graph_module, graph_signature)


def _mark_constant_inputs(module: GraphModule) -> None:
    """Mark a loop body's input as constant wherever the loop passes it a constant."""
    scan = torch.ops.higher_order.scan
    for node in module.graph.find_nodes(op="call_function", target=scan):
        body, state, sequences, extras = node.args[:4]
        # The body takes the state, a slice of each sequence, and then the extras.
        inputs = module.get_submodule(body.target).graph.find_nodes(op="placeholder")
        state_inputs = inputs[: len(state)]
        extra_inputs = inputs[len(state) + len(sequences) :]
        for body_input in (*state_inputs, *extra_inputs):
            _refuse_views(body_input)
        for extra, body_input in zip(extras, extra_inputs, strict=True):
            spec = getattr(extra, "meta", {}).get("spec")
            if isinstance(spec, TensorSpec) and spec.const:
                body_input.meta["spec"].const = True


def _refuse_views(body_input: Node) -> None:
    """Raise ``ValueError`` if a loop's body takes a static view of this input."""
    # A static view is emitted as the address of its base's place, which for these
    # inputs is the one that nothing writes.
    for user in body_input.users:
        if user.target is memory.view and user.meta["spec"].is_static_shape_tensor:
            raise ValueError(
                "A scan body takes a view of its state or of a tensor from outside, "
                "for which ExecuTorch would read the wrong memory. Reshape it before "
                "the loop, or set remove_view_copy=False in ExecutorchBackendConfig."
            )
