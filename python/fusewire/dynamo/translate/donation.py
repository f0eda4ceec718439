"""Lets a fusion of the backward pass store a result over a saved tensor that nothing else needs.

Memory peaks as that pass begins, where a loss would otherwise hold both the logits and their
gradient. `partition.py` marks the tensor.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Node

from fusewire.dynamo.nodes import Memories, aten, example, is_tensor, packet
from fusewire.dynamo.translate.lowering import Lowering

DONATED = "fusewire_donated"  # a key of an input's `meta`
KEEP_POSITIONS = (aten._to_copy, aten._unsafe_view, aten.alias, aten.clone, aten.detach, aten.view)

Run = Callable[..., list[torch.Tensor]]


def follows(result: Node, source: Node) -> bool:
    """Whether each of its elements comes from the one at the same place in `source`."""
    reached, stack = {source}, [source]
    while stack:
        for user in stack.pop().users.keys() - reached:
            tags = getattr(user.target, "tags", ())
            if (torch.Tag.pointwise in tags or packet(user) in KEEP_POSITIONS) and is_tensor(user):
                reached.add(user)
                stack.append(user)
    a, b = example(result), example(source)
    is_alike = a.dtype == b.dtype and str(a.numel()) == str(b.numel())
    return result in reached and is_alike and is_row_major(a) and is_row_major(b)


def is_row_major(x: torch.Tensor) -> bool:
    return bool(torch._prims_common.is_contiguous_or_false(x))


def find_donation(at: Lowering, results: list[Node], wanted: Iterable[Node]) -> dict[Node, Node]:
    """The input that a result can replace, by that result. Later steps need what is `wanted`."""
    memories = Memories()
    for source in at.inputs:
        if isinstance(source, Node) and source.meta.get(DONATED):
            is_needed = any(source in memories.of(node) for node in wanted)
            heirs = [] if is_needed else [x for x in results if follows(x, source)]
            return dict.fromkeys(heirs[:1], source)
    return {}


def store_over(at: Lowering, result: Node, source: Node) -> None:
    """The fusion returns an empty tensor in the result's place, which shows its shape."""
    b, value, place = at.b, at.value(result), at.value(source)
    b.graph.update(place.id, b.reshape(value, place.shape).id)
    b.graph.output(b.expand(b.constant(0, value.dtype), [0, *value.shape]).id)


def donating(run: Run, source: int, result: int) -> Run:
    """Both are positions, among the function's inputs and results."""

    def fusion(*given: Any) -> list[torch.Tensor]:
        inputs = list(given)
        if torch._C._autograd._get_current_graph_task_keep_graph():
            inputs[source] = inputs[source].clone()
        results = list(run(*inputs))
        results[result] = inputs[source].reshape(results[result].shape[1:])
        return results

    return fusion
