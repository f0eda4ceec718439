"""Makes the tensors that a graph holds its first inputs, so that a trace never sees a real one."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node, map_arg

STATIC = "_dynamo_static_input_type"  # Dynamo's mark on an input that a module holds


def functional(module: torch.nn.Module) -> Any:
    def call_module(state: dict[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        return torch.func.functional_call(module, dict(state), args, kwargs)

    return call_module


def copy_of_module(module: GraphModule) -> GraphModule:
    """It has a graph of its own, and shares all else."""
    graph, new = Graph(), dict[Node, Node]()
    for node in module.graph.nodes:
        new[node] = graph.node_copy(node, new.__getitem__)
    return GraphModule(module, graph)


def with_state_as_inputs(module: GraphModule) -> tuple[GraphModule, list[Tensor]]:
    """A copy, and the tensors to pass it ahead of the others."""
    graph, new = Graph(), dict[Node, Node]()
    held: dict[Tensor, Node] = {}  # a tensor's hash is its identity
    states: dict[Node, dict[str, Node]] = {}

    def lift(tensor: Tensor) -> Node:
        if tensor not in held:
            held[tensor] = graph.placeholder(f"held_{len(held)}")
            held[tensor].meta["tensor_dict"] = {STATIC: "guarded"}
        return held[tensor]

    for node in (x for x in module.graph.nodes if x.op in ("get_attr", "call_module")):
        attribute = operator.attrgetter(node.target)(module)
        if isinstance(attribute, Tensor):
            new[node] = lift(attribute)
        elif node.op == "call_module":
            named = (*attribute.named_parameters(), *attribute.named_buffers())
            states[node] = {name: lift(tensor) for name, tensor in named}
    # Dynamo does not always leave its own inputs first.
    for node in sorted(module.graph.nodes, key=lambda node: node.op != "placeholder"):
        if node in states:
            args, kwargs = map_arg((node.args, node.kwargs), new.__getitem__)
            target = functional(module.get_submodule(node.target))
            new[node] = graph.call_function(target, (states[node], *args), kwargs)
            new[node].meta = {**node.meta}
        elif node not in new:
            new[node] = graph.node_copy(node, new.__getitem__)
    return GraphModule(module, graph), [*held]
