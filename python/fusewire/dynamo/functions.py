"""An `autograd.Function` whose backward pass cannot be traced along with its forward pass.

A joint trace runs the two back to back. That is wrong if the backward pass updates a tensor, or
reads one that may change in between. Each pass of such a function is compiled on its own instead.
"""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_map_only

from fusewire.dynamo.hazards import observing, storage, tensors_in
from fusewire.dynamo.nodes import bodies
from fusewire.dynamo.tangents import functions_behind, note_absent

UPDATES = "its backward pass updates a tensor"
READS_LATE = "its backward pass reads an argument that may have changed by then"


def is_function(node: Node) -> bool:
    return getattr(node.target, "__name__", "") == "autograd_function_apply"


def examples_of(nodes: Any) -> list[Any]:
    return [x.meta.get("example_value") if isinstance(x, Node) else x for x in nodes]


def backward_hazard(node: Node, fake_mode: FakeTensorMode) -> str | None:
    """Of this statement, or of any in its bodies."""
    if not is_function(node):
        inner = (backward_hazard(x, fake_mode) for body in bodies(node) for x in body.graph.nodes)
        return next(filter(None, inner), None)
    forward, backward = bodies(node)
    given = examples_of(backward.graph.find_nodes(op="placeholder"))
    given = tree_map_only(Tensor, fake_mode.from_tensor, given)
    with torch.no_grad(), observing(fake_mode) as calls:
        Interpreter(backward).run(*tree_map_only(Tensor, Tensor.detach, given))
    written = {storage(x) for call in calls for x in call.written}
    if not written.isdisjoint(map(storage, tensors_in(given))):
        return UPDATES
    arguments = tensors_in(examples_of(forward.graph.find_nodes(op="placeholder")))
    kept = examples_of(forward.graph.output_node().args[0][1])
    unchecked = [x for at, x in enumerate(kept) if at not in node.kwargs["saved_for_backward_idx"]]
    is_apart = {*map(storage, arguments)}.isdisjoint(map(storage, tensors_in(unchecked)))
    return None if is_apart else READS_LATE


class TwoPasses(torch.autograd.Function):
    """PyTorch's own op is made for tracing: it keeps what is saved, unchecked, in a closure."""

    @staticmethod
    def forward(ctx: Any, passes: Any, options: dict[str, Any], *arguments: Any) -> Any:
        results, kept = passes[0](*arguments)
        ctx.backward_pass, ctx.checked = passes[1], options["saved_for_backward_idx"]
        ctx.save_for_backward(*(kept[at] for at in ctx.checked))
        ctx.kept = [None if at in ctx.checked else x for at, x in enumerate(kept)]
        ctx.takes_tensor, ctx.reached_in = [isinstance(x, Tensor) for x in arguments], None
        if any(ctx.needs_input_grad):
            ctx.register_prehook(note_absent)
        listed = [results] if isinstance(results, Tensor) else results
        ctx.mark_dirty(*(listed[at] for at in options.get("dirty_idx", ())))
        ctx.mark_non_differentiable(*(listed[at] for at in options["non_differentiable_idx"]))
        if (dtypes := options.get("output_grad_dtypes")) is not None:
            ctx.set_output_grad_dtype(*dtypes)
        return results

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Any) -> Any:
        # A piece leads autograd to all its inputs, also from results that do not depend on them.
        task = torch._C._current_graph_task_id()
        if ctx.absent_gradients >= {*range(len(gradients))} and ctx.reached_in != task:
            return (None,) * len(ctx.needs_input_grad)
        saved = dict(zip(ctx.checked, ctx.saved_tensors, strict=True))
        kept = [saved.get(at, x) for at, x in enumerate(ctx.kept)]
        results = ctx.backward_pass(*gradients, *kept)
        # Eager does reach what lies behind an argument to which a function gives no gradient.
        given = zip(ctx.takes_tensor, results, strict=True)
        edges = zip(ctx.next_functions, (x for is_tensor, x in given if is_tensor), strict=True)
        for node in functions_behind(edge[0] for edge, x in edges if x is None):
            node.reached_in = task
        return None, None, *results


def applier(passes: list[Callable[..., Any]]) -> Callable[..., Any]:
    def apply(forward: GraphModule, backward: GraphModule, *arguments: Any, **options: Any) -> Any:
        return TwoPasses.apply(passes, options, *arguments)

    return apply


def runnable(module: GraphModule, backend: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """For real tensors. With a back end, the passes of its functions are compiled."""
    for node in filter(is_function, module.graph.nodes):
        passes = [body.forward for body in bodies(node)]
        node.target = applier([torch.compile(x, backend=backend) if backend else x for x in passes])
    module.recompile()
    return cast(Callable[..., Any], module.forward)
