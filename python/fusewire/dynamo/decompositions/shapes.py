"""Ops that only move elements."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from fusewire.dynamo.nodes import aten

COPIED_VIEWS = """
    alias detach expand narrow permute select.int slice.Tensor split.Tensor split_with_sizes squeeze
    squeeze.dim squeeze.dims t transpose.int unbind.int unsqueeze
"""


def copied(view: Any, *args: Any, **kwargs: Any) -> Any:
    return tree_map(
        partial(aten.clone, memory_format=torch.contiguous_format), view(*args, **kwargs)
    )


def copies() -> dict[Any, Callable[..., Any]]:
    """`t_copy` and its like."""
    table: dict[Any, Callable[..., Any]] = {aten.view_copy.default: partial(copied, torch.reshape)}
    for name, _, overload in (word.partition(".") for word in COPIED_VIEWS.split()):
        packets = getattr(aten, f"{name}_copy"), getattr(aten, name)
        copy, view = (getattr(packet, overload or "default") for packet in packets)
        table[copy] = partial(copied, view)
    return table


def max_unpool(x: Tensor, indices: Tensor, size: list[Any], *window: Any) -> Tensor:
    axis = -len(size)
    result = x.new_zeros(*x.shape[:axis], *size)
    return result.flatten(axis).scatter(-1, indices.flatten(axis), x.flatten(axis)).view_as(result)


TABLE: dict[Any, Callable[..., Any]] = {
    **copies(),
    aten.max_unpool2d.default: max_unpool,
    aten.max_unpool3d.default: max_unpool,
    aten.unsafe_split_with_sizes.default: aten.split_with_sizes.default,
}
