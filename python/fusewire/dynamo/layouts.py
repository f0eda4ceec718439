"""Gives each statement's results the strides that they have in eager.

A trace has other strides where an op was decomposed or functionalized, and where PyTorch's shape
rule for the op disagrees with its kernel. So the kernel is asked, on small stand-ins.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch._aot_autograd.functional_utils import from_fun
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from fusewire.dynamo.nodes import aten, estimate, example, hint

Order = list[int]  # each axis's place in memory, 0 being innermost

MOST_ELEMENTS = 1 << 14  # of a stand-in with its operand's own sizes
SMALL_EXTENT = 4  # of a larger one's axes


def estimates(tensor: Tensor) -> tuple[list[int], list[int]]:
    """Its sizes and strides, which serve to tell how its axes lie."""
    return [*map(estimate, tensor.shape)], [*map(estimate, tensor.stride())]


def stride_order(tensor: Tensor) -> Order:
    """On a tie, the axis of one element is the inner."""
    sizes, strides = estimates(tensor)
    axes = range(tensor.ndim)
    order = sorted(axes, key=lambda axis: (strides[axis], sizes[axis] != 1, -axis))
    return [order.index(axis) for axis in axes]


def dense_strides(sizes: list[int], order: Order) -> list[int]:
    return [
        math.prod(max(size, 1) for size, inner in zip(sizes, order, strict=True) if inner < place)
        for place in order
    ]


def is_strided(x: Any) -> bool:
    return isinstance(x, Tensor) and x.layout == torch.strided and not x.is_nested


def dense_order(tensor: Any) -> Order | None:
    """None if it has no order to speak of, or has gaps or repeats."""
    if not is_strided(tensor):
        return None
    (sizes, strides), order = estimates(tensor), stride_order(tensor)
    if tensor.ndim < 2 or 0 in sizes:
        return None
    pairs = zip(sizes, strides, dense_strides(sizes, order), strict=True)
    return order if all(size == 1 or own == dense for size, own, dense in pairs) else None


def unusual_strides(tensor: Tensor) -> list[int] | None:
    """Its strides at tracing, unless they are row-major."""
    sizes, strides = estimates(tensor)
    return None if strides == [math.prod(sizes[at + 1 :]) for at in range(len(sizes))] else strides


def may_overlap_itself(tensor: Tensor) -> bool:
    sizes, strides = estimates(tensor)
    reach = 0
    for stride, size in sorted(zip(strides, sizes, strict=True)):
        if size > 1 and stride <= reach and 0 not in sizes:
            return True
        reach += (size - 1) * stride
    return False


def stand_in(like: Tensor, most: float) -> Tensor:
    """Zeros with its order, gaps and repeats, and with no axis longer than `most`."""
    sizes, strides = estimates(like)
    small, steps = [int(min(size, most)) for size in sizes], [0] * like.ndim
    order, dense, step = stride_order(like), 1, 1
    for axis in sorted(range(like.ndim), key=order.__getitem__):
        if strides[axis]:
            steps[axis] = step * (1 if strides[axis] <= dense else 2)
            dense, step = strides[axis] * sizes[axis], steps[axis] * max(small[axis], 1)
    if 0 not in strides and may_overlap_itself(like):  # as windows do, whose axes have no order
        steps, step = strides, 1 + sum((n - 1) * s for n, s in zip(small, strides, strict=True))
    return torch.zeros(step, dtype=like.dtype, device=like.device).as_strided(small, steps)


def kernel_orders(
    call: Callable[..., Any], operands: Any, results: Any, fake: Callable[..., Any]
) -> list[Order | None]:
    """The order of each of a statement's results in eager.

    `results` are what PyTorch's shape rules gave, and `fake` applies those to real operands.
    """
    traced = [dense_order(x) for x in tree_leaves(results)]
    tensors = [x for x in tree_leaves(operands) if isinstance(x, Tensor)]
    if not any(traced) or not any(map(unusual_strides, tensors)):
        return traced
    is_small = all(math.prod(map(estimate, x.shape)) <= MOST_ELEMENTS for x in tensors)
    most = math.inf if is_small else SMALL_EXTENT
    small = tree_map(hint, tree_map_only(Tensor, lambda x: stand_in(x, most), operands))
    try:
        real = [dense_order(x) for x in tree_leaves(call(*small))]
        ruled = traced
        if real != traced and not is_small:  # sizes alone may be the cause
            ruled = [dense_order(x) for x in tree_leaves(fake(*small))]
    except Exception:  # the op does not take zeros, or such sizes
        return traced
    return real if ruled == traced and len(real) == len(traced) else traced


def conform(result: Tensor, order: Order | None, *operands: Tensor) -> Tensor:
    """A statement of the traced graph, after one that gives a fresh tensor in eager.

    It adds no op if the result is fresh and has that order. With other strides than eager's, an
    op such as `reshape` may have given a view.
    """
    if any(x.untyped_storage()._cdata == result.untyped_storage()._cdata for x in operands):
        result = result.clone(memory_format=torch.contiguous_format)
    # A functional tensor keeps its first strides, whatever those of the value that it stands for.
    if order is None or all(dense_order(x) == order for x in (result, from_fun(result))):
        return result
    outermost_first = sorted(range(result.ndim), key=lambda axis: -order[axis])
    options: dict[str, Any] = {"dtype": result.dtype, "device": result.device}
    return torch.empty_permuted(result.shape, outermost_first, **options).copy_(result)


def conform_results(body: Graph, likes: Sequence[Any]) -> None:
    """Gives a traced body's results the orders that its caller was traced with."""

    def call(op: Any, x: Node, *args: Any, **kwargs: Any) -> Node:
        node = body.call_function(op, (x, *args), kwargs)
        with example(x).fake_mode:
            node.meta["val"] = op(example(x), *args, **kwargs)
        return node

    def conformed(result: Any, like: Any) -> Any:
        order, given = dense_order(like), example(result)
        if (
            not order
            or not is_strided(given)
            or given.ndim != like.ndim
            or dense_order(given) == order
        ):
            return result
        outermost_first = sorted(range(like.ndim), key=lambda axis: -order[axis])
        turned = call(aten.permute.default, result, outermost_first)
        dense = call(aten.clone.default, turned, memory_format=torch.contiguous_format)
        return call(aten.permute.default, dense, [like.ndim - 1 - place for place in order])

    output = body.output_node()
    results = output.args[0]
    if isinstance(results, list | tuple) and len(results) == len(likes):
        with body.inserting_before(output):
            output.args = (tuple(map(conformed, results, likes)),)
