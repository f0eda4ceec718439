"""Ops that call graphs: `torch.cond`, `while_loop`, `nested_compile_region` and their like.

Such an op is traced with the rest of its piece, and then calls its bodies as they were compiled.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._ops import HigherOrderOperator
from torch.fx import GraphModule, Interpreter, Node

WRAPPERS = ("tag_activation_checkpoint", "wrap")  # which only call their body, and leave no trace
CONTROL = ("cond", "invoke_subgraph", "map_impl", "scan", "while_loop", "while_loop_stack_output")


def higher_order_name(target: Any) -> str:
    return str(target.name()) if isinstance(target, HigherOrderOperator) else ""


def is_wrapper(node: Node) -> bool:
    return higher_order_name(node.target) in WRAPPERS


def is_control(node: Node) -> bool:
    return higher_order_name(node.target) in CONTROL


def is_region(node: Node) -> bool:
    return higher_order_name(node.target) == "invoke_subgraph"


def branch(predicate: Any, if_true: Any, if_false: Any, operands: Any, **options: Any) -> Any:
    return (if_true if predicate else if_false)(*operands)


def call_region(body: Any, identifier: str | None, *operands: Any) -> Any:
    return body(*operands)


# PyTorch's own ops do the same, in more host time.
DIRECT: dict[str, Callable[..., Any]] = {"cond": branch, "invoke_subgraph": call_region}


def body_operands(target: Any, args: Sequence[Any]) -> list[Any] | None:
    """What each of the op's bodies is first called with, unless that is not among its arguments."""
    match higher_order_name(target):
        case "cond":
            return [*args[3]]
        case "invoke_subgraph":
            return [*args[2:]]
        case "while_loop":
            return [*args[2], *args[3]]
    return None


def calling(target: Any, compiled: Mapping[GraphModule, Callable[..., Any]]) -> Callable[..., Any]:
    """The op, but for the functions that it calls in place of its bodies."""
    run = DIRECT.get(higher_order_name(target), target)

    def control(*args: Any, **kwargs: Any) -> Any:
        return run(*(compiled[x] if isinstance(x, GraphModule) else x for x in args), **kwargs)

    return control


class Unfolding(Interpreter):
    """Runs the statements of each body in the open, where a dispatch mode sees them."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        name = higher_order_name(target)
        if name in WRAPPERS:
            return Unfolding(args[0]).run(*args[1:])
        if (operands := body_operands(target, args)) is not None:
            results = [Unfolding(x).run(*operands) for x in args if isinstance(x, GraphModule)]
            if name == "invoke_subgraph":
                return results[0]
        return super().call_function(target, args, kwargs)
