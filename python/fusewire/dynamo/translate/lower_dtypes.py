"""Views as another dtype, and the dtypes for which PyTorch has only some ops."""

import re
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.utils._python_dispatch import _disable_current_modes

from fusewire.builder import Value
from fusewire.dtypes import FLOAT8S, UNSIGNED
from fusewire.dynamo.nodes import Memories, aten, example, hint, is_tensor, is_update, is_view
from fusewire.dynamo.translate.lowering import Lowering, dtype_of, lowers
from fusewire.errors import UnsupportedError

PARTLY_SUPPORTED = {*FLOAT8S, *UNSIGNED[1:]}
LACKING = re.compile("not implemented for|Promotion for")


def is_written(view: Node) -> bool:
    return any(
        user.args[0] is view if is_update(user) else is_view(user) and is_written(user)
        for user in view.users
    )


@lowers(aten, "view.dtype")
def view_as_dtype(at: Lowering, x: Node, dtype: torch.dtype) -> Value:
    source = example(x).dtype
    is_stored = any(memory.op != "call_function" for memory in Memories().of(x))
    is_plain = source.itemsize == dtype.itemsize and source != torch.bool
    if is_written(at.node) or (is_stored and not is_plain):
        raise UnsupportedError("PyTorch's view of that memory costs nothing")
    value = at.b.cast(at.value(x), "u8") if source == torch.bool else at.value(x)
    return at.b.op("bitcast", value, dtype=at.dtype)


def stand_in(node: Node) -> Any:
    """A small tensor, or a number."""
    given = example(node)
    if not is_tensor(node):
        return hint(given)
    shape = [1 if hint(size) == 1 else 2 for size in given.shape]
    return torch.zeros(shape, dtype=given.dtype, device=given.device)


def require_in_eager(node: Node, operands: list[Node], is_random: bool) -> None:
    """Leaves to PyTorch an op that it lacks for these dtypes, so that the error is eager's."""
    dtypes = {dtype_of(example(x).dtype) for x in (node, *operands) if is_tensor(x)}
    if is_view(node) or dtypes.isdisjoint(PARTLY_SUPPORTED) or not callable(node.target):
        return
    if is_random:  # which cannot be tried without a draw
        raise UnsupportedError("PyTorch may lack the op for that dtype")
    try:
        with _disable_current_modes():
            node.target(*map_arg(node.args, stand_in), **map_arg(node.kwargs, stand_in))
    except Exception as error:  # any other is about the stand-ins' sizes or values
        if isinstance(error, NotImplementedError) or LACKING.search(str(error)):
            raise UnsupportedError("PyTorch lacks the op for that dtype") from None
