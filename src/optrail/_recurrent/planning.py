"""Memory planning that reserves no RAM for the weights of a loop."""

import torch
from executorch.exir import memory
from executorch.exir.pass_base import PassResult
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.tensor import TensorSpec
from torch.export import ExportGraphSignature
from torch.fx import GraphModule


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
        body, state, sequences, others = node.args
        inputs = module.get_submodule(body.target).graph.find_nodes(op="placeholder")
        for outer, inner in zip(
            others, inputs[len(state) + len(sequences) :], strict=True
        ):
            spec = getattr(outer, "meta", {}).get("spec")
            # A view copies its base's description, so leave such a base as it is.
            viewed = any(user.target is memory.view for user in inner.users)
            if isinstance(spec, TensorSpec) and spec.const and not viewed:
                inner.meta["spec"].const = True
