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
    scan = torch.ops.higher_order.scan
    for node in module.graph.find_nodes(op="call_function", target=scan):
        body, state, sequences, others = node.args[:4]
        inputs = module.get_submodule(body.target).graph.find_nodes(op="placeholder")
        passed = inputs[len(state) + len(sequences) :]
        for inner in (*inputs[: len(state)], *passed):
            _refuse_views(inner)
        for outer, inner in zip(others, passed, strict=True):
            spec = getattr(outer, "meta", {}).get("spec")
            if isinstance(spec, TensorSpec) and spec.const:
                inner.meta["spec"].const = True


def _refuse_views(inner: Node) -> None:
    # A static view is emitted as the address of its base's place, which for these
    # inputs is the one that nothing writes.
    for user in inner.users:
        if user.target is memory.view and user.meta["spec"].is_static_shape_tensor:
            raise ValueError(
                "A scan body takes a view of its state or of a tensor from outside, "
                "for which ExecuTorch would read the wrong memory. Reshape it before "
                "the loop, or set remove_view_copy=False in ExecutorchBackendConfig."
            )
