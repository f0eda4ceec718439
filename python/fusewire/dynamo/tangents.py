"""A backward pass for each set of results that have gradients.

AOTAutograd passes zeros for a result that the loss did not use. Eager leaves its ops out, so it
gives None where zeros would give a gradient of 0, or of 0 times infinity.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.fx import GraphModule, Node

from fusewire.dynamo.nodes import aten, example, is_number, is_tensor

DIFFERENTIATED = ("non_alias", "unsafe_view_alias", "custom_function_view")  # kinds of result


def tangent_places(metadata: Any) -> list[int]:
    """Of each tangent, among the gradients that autograd gives the backward pass."""
    updated = [metadata.input_info[at] for at in metadata.mutated_inp_runtime_indices]
    has_tangent = [x.mutates_data and x.requires_grad for x in updated]
    for result in metadata.output_info:
        is_wanted = getattr(result, "requires_grad_for_backward", result.requires_grad)
        has_tangent.append(is_wanted and result.output_type.name in DIFFERENTIATED)
    has_tangent += [True] * metadata.num_intermediate_bases
    return [at for at, has in enumerate(has_tangent) if has]


def note_absent(gradients: Sequence[Tensor | None]) -> None:
    if not torch.compiler.is_compiling() and (node := torch._C._current_autograd_node()):
        node.absent_gradients = {at for at, x in enumerate(gradients) if x is None}


def functions_behind(roots: Iterable[Any], since: int = 0) -> Iterator[BackwardCFunction]:
    """The Python functions in the history of these autograd nodes, from that sequence number on."""
    stack, seen = list(roots), set()
    while stack:
        node = stack.pop()
        if node is None or node in seen or node._sequence_nr() < since:
            continue
        seen.add(node)
        if isinstance(node, BackwardCFunction):
            yield node
        stack += [earlier for earlier, _ in node.next_functions]


def watch(results: Iterable[Any], since: int) -> None:
    """Has a call's backward pass note which gradients are absent, before zeros replace them."""
    roots = (x.grad_fn for x in results if isinstance(x, Tensor))
    if node := next(functions_behind(roots, since), None):
        node.register_prehook(note_absent)


def without(module: GraphModule, absent: Sequence[int]) -> GraphModule:
    """A copy in which what follows from those tangents alone is 0, or as a gradient None."""
    graph = copy.deepcopy(module.graph)
    tangents = [x for x in graph.find_nodes(op="placeholder") if x.name.startswith("tangents")]
    zero = {tangents[at] for at in absent}
    live = set(tangents) - zero
    for node in graph.nodes:
        if not live.isdisjoint(node.all_input_nodes) and not is_number(node):
            live.add(node)
        elif not zero.isdisjoint(node.all_input_nodes) and not is_number(node):
            zero.add(node)
    output = graph.output_node()
    output.args = (tuple(None if x in zero else x for x in output.args[0]),)
    for node in [x for x in graph.nodes if x in zero and is_tensor(x) and live & x.users.keys()]:
        with graph.inserting_after(node):
            zeros: Node = graph.call_function(aten.zeros_like.default, (node,))
        zeros.meta["val"] = example(node)
        node.replace_all_uses_with(zeros, lambda user: user in live)
    pruned = GraphModule(module, graph)
    graph.eliminate_dead_code()
    return pruned


def by_gradients(
    module: GraphModule, places: list[int], compile_graph: Callable[[GraphModule], Any]
) -> Callable[[list[Any]], Any]:
    """Compiles the backward pass for each set of absent gradients, when it first meets that."""
    inputs = module.graph.find_nodes(op="placeholder")
    if len(places) != sum(x.name.startswith("tangents") for x in inputs):
        places = []
    passes: dict[tuple[int, ...], Callable[[list[Any]], Any]] = {}

    def run(inputs: list[Any]) -> Any:
        missing = getattr(torch._C._current_autograd_node(), "absent_gradients", ())
        absent = tuple(at for at, place in enumerate(places) if place in missing)
        if absent not in passes:
            passes[absent] = compile_graph(without(module, absent))
        return passes[absent](inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
