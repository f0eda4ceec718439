"""The errors that eager finds in a tensor's values, on a CPU.

A fused kernel goes on past a bad index or a zero divisor. So each op that can meet one is traced
with a check, and all checks come before the first update. A call whose check fails has then changed
nothing, and runs again eagerly: the statements before the fault take effect, and the rest do not.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, has_side_effect

from fusewire.dynamo.nodes import aten, bodies, is_mask, named_arguments, users_line


class CheckFailed(Exception):
    """Its text is for the user, should eager agree that the call is at fault."""

    def __init__(self, fault: str | None, line: str) -> None:
        self.fault, self.line = fault, line


def check_index(index: Tensor, size: int, wraps: bool, line: str) -> None:
    for extreme in map(int, torch.aminmax(index) if index.numel() else ()):
        if not -size * wraps <= extreme < size:
            raise CheckFailed(f"index {extreme} is out of range for an axis of size {size}", line)


def check_nonzero(x: Tensor, line: str) -> None:
    if not x.all():
        raise CheckFailed(None, line)


def define(schema: str, check: Callable[..., None]) -> Any:
    name = LIBRARY.define(schema)
    LIBRARY.impl(name, check, "CPU")
    torch.library.register_fake(f"fusewire::{name}", lambda *arguments: None, lib=LIBRARY)
    return has_side_effect(getattr(torch.ops.fusewire, name).default)


LIBRARY = torch.library.Library("fusewire", "FRAGMENT")
INDEX = define("check_index(Tensor index, SymInt size, bool wraps, str line) -> ()", check_index)
NONZERO = define("check_nonzero(Tensor x, str line) -> ()", check_nonzero)
CHECKS = INDEX, NONZERO

ALONG_DIM = {  # and whether a negative index counts from the end
    **dict.fromkeys(("gather", "index_add", "index_copy", "index_reduce", "index_select"), False),
    **dict.fromkeys(("scatter", "scatter_add", "scatter_reduce"), False),
    "index_fill": True,
}
SUBSCRIPTS = ("index", "index_put")
FLAT = ("put", "take")
DIVISIONS = ("div", "floor_divide", "fmod", "remainder")
LOSSES = ("nll_loss_forward", "nll_loss2d_forward")  # which are traced as gathers
CHECKED = (*ALONG_DIM, *SUBSCRIPTS, *FLAT, *DIVISIONS, "embedding", "_assert_async")
# PyTorch runs these, and they too raise for some values.
RAISING = """
    _embedding_bag _embedding_bag_forward_only _linalg_check_errors bincount binary_cross_entropy
    embedding_renorm max_unpool2d max_unpool3d multi_margin_loss multinomial repeat_interleave
"""


def name_of(op: Any) -> str:
    """That of its packet, and the same for its in-place form."""
    is_aten = getattr(op, "namespace", None) == "aten"
    return str(op.overloadpacket.__name__).rstrip("_") if is_aten else ""


def is_integer_division(op: Any, given: dict[str, Any]) -> bool:
    name, operands = name_of(op), (given.get("self"), given.get("other"))
    if name not in DIVISIONS or (name == "div" and not given.get("rounding_mode")):
        return False
    return not any(
        isinstance(x, float | torch.SymFloat) or (isinstance(x, Tensor) and x.is_floating_point())
        for x in operands
    )


def checks_of(op: Any, given: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    """Each is an op, the tensor that it checks, and its other operands."""
    name = name_of(op)
    if name in ALONG_DIM:
        size = given["self"].shape[given["dim"]] if given["self"].ndim else 1
        yield INDEX, given["index"], size, ALONG_DIM[name]
    elif name in SUBSCRIPTS:
        axis = 0
        for index in given["indices"]:
            if index is not None and not is_mask(index):
                yield INDEX, index, given["self"].shape[axis], True
            axis += index.ndim if index is not None and is_mask(index) else 1
    elif name in FLAT:
        yield INDEX, given["index"], given["self"].numel(), True
    elif name == "embedding":
        yield INDEX, given["indices"], given["weight"].shape[0], False
    elif name == "_assert_async":
        yield NONZERO, given["self"]
    elif is_integer_division(op, given) and isinstance(given["other"], Tensor):
        yield NONZERO, given["other"]


def is_checked(op: Any, given: dict[str, Any]) -> bool:
    if name_of(op) in LOSSES:
        return bool(given["target"].is_cpu)
    return any(check[1].is_cpu for check in checks_of(op, given))


def may_raise(op: Any, operands: list[Tensor]) -> bool:
    return name_of(op) in RAISING.split() and all(x.is_cpu for x in operands)


def with_checks(op: Any, *args: Any, **kwargs: Any) -> Any:
    """A decomposition that adds the op's checks, and keeps the op."""
    given = named_arguments(op, args, kwargs)
    is_forward = torch._C._current_autograd_node() is None
    for check, tensor, *rest in checks_of(op, given) if is_forward else ():
        if tensor.is_cpu:
            check(tensor, *rest, "")
    if name_of(op) != "_assert_async":
        return NotImplemented
    if given["self"].is_cpu and is_forward:
        return None
    # Only the overload with a message is known to have an effect.
    return NotImplemented if "assert_msg" in given else aten._assert_async.msg(*args, "")


def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """PyTorch 2.11's trace of it gives a row of zeros for a class that is out of range."""
    if num_classes != -1 and not torch._C._functorch.is_functorch_wrapped_tensor(input):
        is_valid = (input >= 0) & (input < num_classes)
        torch._assert_async(is_valid.all(), "a class of one_hot is out of range")
    return torch.nn.functional.one_hot(input, num_classes)


STAND_INS = {torch.nn.functional.one_hot: one_hot}  # for statements, while they are traced


def decompositions() -> dict[Any, Callable[..., Any]]:
    packets = [getattr(aten, name) for name in CHECKED]
    ops = [getattr(packet, overload) for packet in packets for overload in packet.overloads()]
    return {op: partial(with_checks, op) for op in ops if not op._schema.is_mutable}


def is_check(node: Node) -> bool:
    return node.target in CHECKS


def checks_in(node: Node) -> list[Node]:
    """Itself if it is a check, or those in the graphs that it calls."""
    inner = (check for body in bodies(node) for x in body.graph.nodes for check in checks_in(x))
    return [node] if is_check(node) else [*inner]


def remove_checks(graph: Graph) -> None:
    for node in filter(is_check, list(graph.nodes)):
        graph.erase_node(node)
    graph.eliminate_dead_code()


def hoist_checks(graph: Graph) -> None:
    """Moves them to the start, with all that they need."""
    needed = set(filter(checks_in, graph.nodes))
    for check in (check for node in needed for check in checks_in(node)):
        check.update_arg(len(check.args) - 1, users_line(check))
    for node in reversed(graph.nodes):
        needed.update(node.all_input_nodes if node in needed else ())
    ops = [node for node in graph.nodes if node.op != "placeholder"]
    first = next(node for node in ops if node not in needed)
    for node in (node for node in ops if node in needed and node > first):
        first.prepend(node)
