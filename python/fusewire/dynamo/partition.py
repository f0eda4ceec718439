"""Splits a joint graph into its two passes, and mends what PyTorch's partitioner saves."""

from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

from fusewire.dynamo.checks import remove_checks
from fusewire.dynamo.decompositions.losses import skip_class_sums
from fusewire.dynamo.nodes import (
    Memories,
    aten,
    example,
    hint,
    is_bookkeeping,
    is_tensor,
    is_update,
    is_view,
    named_arguments,
)
from fusewire.dynamo.translate.donation import DONATED


def partition(
    joint: GraphModule,
    inputs: Sequence[Any],
    *,
    num_fwd_outputs: int,
    written_later: Container[int],
    results_are_written: bool,
    **options: Any,
) -> tuple[GraphModule, GraphModule]:
    """`written_later` has the inputs that a statement after this graph updates."""
    # Autograd detaches each result that it saves, and the partitioner recomputes none past that.
    for node in joint.graph.find_nodes(op="call_function", target=aten.detach.default):
        node.target = aten.alias.default
    skip_class_sums(joint.graph)
    forward, backward = min_cut_rematerialization_partition(
        joint, inputs, num_fwd_outputs=num_fwd_outputs, **options
    )
    remove_checks(backward.graph)
    save_random_values(forward.graph, backward.graph, num_fwd_outputs)
    given = forward.graph.find_nodes(op="placeholder")
    exposed = {node for at, node in enumerate(given) if at in written_later}
    if results_are_written:
        results = forward.graph.output_node().args[0][:num_fwd_outputs]
        exposed.update(*(Memories().of(x) for x in results if isinstance(x, Node)))
    protect_saved(forward.graph, num_fwd_outputs, exposed)
    donate_largest(forward.graph, backward.graph, num_fwd_outputs)
    forward.recompile()
    backward.recompile()
    return forward, backward


def save_random_values(forward: Graph, backward: Graph, result_count: int) -> None:
    """Under a tight memory budget the partitioner would have the backward pass draw them again."""
    twins = {node.name: node for node in forward.nodes}

    def is_drawn_again(node: Node) -> bool:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        return is_random and node.name in twins and draws(node)

    def smallest(node: Node) -> list[Node]:
        """What to save for it: the mask rather than the numbers that were compared."""
        if not is_tensor(node):
            return list(node.users)
        user = next(iter(node.users))
        is_mask = len(node.users) == 1 and is_tensor(user) and example(user).dtype == torch.bool
        return [user if is_mask and user.name in twins else node]

    output = forward.output_node()
    for node in [x for drawn in backward.nodes if is_drawn_again(drawn) for x in smallest(drawn)]:
        # The forward pass gives tensors and then sizes; the backward pass takes sizes first.
        results, taken = list(output.args[0]), backward.find_nodes(op="placeholder")
        sizes = sum(not is_tensor(x) for x in results[result_count:])
        if node.name not in twins:  # an item that the forward pass had no use for
            with forward.inserting_before(output):
                twins[node.name] = forward.node_copy(node, lambda x: twins[x.name])
        results.insert(result_count, twins[node.name])
        output.args = (tuple(results),)
        with backward.inserting_before(taken[sizes]):
            saved = backward.placeholder(f"saved_{node.name}")
        saved.meta["val"] = example(node)
        node.replace_all_uses_with(saved)
    backward.eliminate_dead_code(lambda node: node.is_impure(impure_random=False))


def draws(node: Node) -> bool:
    """Attention counts as random, but draws nothing without dropout."""
    return bool(
        named_arguments(node.target, node.args, node.kwargs).get(
            "dropout_p", "attention" not in str(node.target)
        )
    )


def protect_saved(graph: Graph, result_count: int, exposed: set[Node]) -> None:
    """Saves a copy of any memory that the backward pass needs as it was before an update.

    The partitioner may save an input or a result that eager would not, to recompute from it.
    `exposed` has the memories that are updated after the graph.
    """
    updates = [node for node in graph.nodes if is_update(node)]
    updated, memories = {update.args[0] for update in updates}, Memories()
    output = graph.output_node()
    results = list(output.args[0])
    for at, saved in enumerate(results[result_count:], result_count):
        shared = memories.of(saved) if is_tensor(saved) else frozenset()
        if not shared.isdisjoint(updated) and shared.isdisjoint(updates):
            place = next(update for update in updates if update.args[0] in shared)
        elif not shared.isdisjoint(exposed):
            place = output
        else:
            continue
        with graph.inserting_before(place):
            results[at] = copy_of(saved, graph)
    output.args = (tuple(results),)


def donate_largest(forward: Graph, backward: Graph, result_count: int) -> None:
    """Lets the backward pass overwrite the largest saved tensor that nothing else can reach."""
    memories, results = Memories(), forward.output_node().args[0]
    holders = Counter(x for result in results if is_tensor(result) for x in memories.of(result))
    taken = {node.name: node for node in backward.find_nodes(op="placeholder")}

    def is_private(node: Node) -> bool:
        is_fresh = getattr(node.target, "namespace", None) in ("aten", "prims") or is_bookkeeping(
            node
        )
        return is_fresh and not is_update(node) and holders[node] == 1

    def size(node: Node) -> int:
        return int((hint(example(node).numel()) or 0) * example(node).itemsize)

    saved = [x for x in results[result_count:] if is_tensor(x) and x.name in taken]
    if private := [x for x in saved if all(map(is_private, memories.of(x)))]:
        taken[max(private, key=size).name].meta[DONATED] = True


def copy_of(view: Node, graph: Graph) -> Node:
    def taken_here(node: Node) -> Node:
        is_late = is_view(node) or is_bookkeeping(node)
        return graph.node_copy(node, taken_here) if is_late else node

    copy = graph.call_function(aten.clone.default, (taken_here(view),))
    copy.meta["val"] = example(view).clone()
    return copy
