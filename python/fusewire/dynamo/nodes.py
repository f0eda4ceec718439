"""What the back end asks of an FX node."""

import operator
import os
import re
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Node

from fusewire.dynamo.control import is_control

aten, prims = torch.ops.aten, torch.ops.prims

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
STRIDED = (aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter)
TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
UNKNOWN_SIZE = 5040  # which many numbers divide
UNDECLARED_VIEWS = (aten._unsafe_view.default, aten.lift_fresh.default)


def example(argument: Any) -> Any:
    """The fake tensor or the symbolic number that a node gives. Anything else stays as it is."""
    return argument.meta.get("val") if isinstance(argument, Node) else argument


def hint(number: Any) -> Any:
    """Its value at tracing, which adds no guard. None if that is not known."""
    return number.node.hint if isinstance(number, SYMBOLIC) else number


def estimate(number: Any) -> int:
    """A size or a stride at tracing, supposing that each size which is not known is large."""
    if hint(number) is not None:
        return int(hint(number))
    expr, known = number.node.expr, number.node.shape_env.backed_var_to_val
    return int(expr.subs({x: known.get(x, UNKNOWN_SIZE) for x in expr.free_symbols}))


def is_mask(index: torch.Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def is_tensor(argument: Any) -> bool:
    return isinstance(argument, Node) and isinstance(example(argument), torch.Tensor)


def is_view(node: Node) -> bool:
    target = node.target
    return isinstance(target, OpOverload) and (target.is_view or target in UNDECLARED_VIEWS)


def is_update(node: Node) -> bool:
    return node.target is aten.copy_.default


def packet(node: Node) -> Any:
    """Its op, whichever the overload."""
    return getattr(node.target, "overloadpacket", None)


def named_arguments(op: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Less those that were left out."""
    names = (argument.name for argument in op._schema.arguments)
    return {**dict(zip(names, args, strict=False)), **kwargs}


def bodies(node: Node) -> list[GraphModule]:
    """The graphs that a higher-order op calls."""
    names = [str(x.target) for x in node.all_input_nodes if x.op == "get_attr"]
    found = [operator.attrgetter(name)(node.graph.owning_module) for name in names]
    return [body for body in found if isinstance(body, GraphModule)]


def users_line(node: Node) -> str:
    """The innermost line of the user's program that led to it, like "model.py:12: y = w[i]"."""
    frames = re.findall(r'File "(.*)", line (\d+).*\n(.*)', (node.stack_trace or "") + "\n")
    own = [frame for frame in frames if not frame[0].startswith(TORCH_FOLDER)] or frames
    if not own:
        return "an unknown line"
    path, line, text = own[-1]
    return f"{path}:{line}: {text.strip()}" if text.startswith("    ") else f"{path}:{line}"


def origin(node: Node) -> Any:
    """The op that was decomposed into it, if that is known."""
    return getattr(node.meta.get("original_aten"), "overloadpacket", None)


def addresses_storage(node: Node) -> bool:
    return packet(node) in STRIDED


def has_effects(node: Node) -> bool:
    """Whether it may write memory that exists already."""
    if isinstance(node.target, OpOverload):
        return bool(node.target._schema.is_mutable)
    return (
        node.op == "call_function" and node.target is not operator.getitem and not is_number(node)
    )


def is_number(node: Node) -> bool:
    return isinstance(example(node), (*SYMBOLIC, int, float))


def is_bookkeeping(node: Node) -> bool:
    """Whether it only picks from a tuple, or works on sizes and numbers."""
    target = node.target
    is_pure = not isinstance(target, OpOverload) or target.name().startswith("aten::sym_")
    return target is operator.getitem or (
        node.op == "call_function" and is_number(node) and is_pure
    )


def returns_an_input(body: GraphModule) -> bool:
    memories, results = Memories(), body.graph.output_node().all_input_nodes
    return any(is_tensor(x) and x.op == "placeholder" for y in results for x in memories.of(y))


class Memories:
    """The nodes whose memory a node's result may share."""

    def __init__(self) -> None:
        self.known: dict[Node, frozenset[Node]] = {}

    def of(self, node: Node) -> frozenset[Node]:
        if node not in self.known:
            self.known[node] = frozenset([node]).union(*map(self.of, self.sources(node)))
        return self.known[node]

    @staticmethod
    def sources(node: Node) -> list[Node]:
        target = node.target
        if is_number(node):
            return []
        if is_view(node) or is_update(node) or target is operator.getitem:
            return list(node.all_input_nodes[:1])
        if is_control(node) and not any(map(returns_an_input, bodies(node))):
            return []
        is_known = isinstance(target, OpOverload) and target.namespace in ("aten", "prims")
        return [] if is_known and not has_effects(node) else node.all_input_nodes
