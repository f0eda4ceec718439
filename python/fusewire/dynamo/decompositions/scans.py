"""cummax and cummin, as scans that give only values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fusewire.dynamo.nodes import aten


@torch.library.custom_op("fusewire::running_extreme", mutates_args=())
def running_extreme(x: Tensor, dim: int, largest: bool) -> Tensor:
    return (torch.cummax if largest else torch.cummin)(x, dim).values.contiguous()


running_extreme.register_fake(lambda x, dim, largest: x.new_empty(x.shape))


def with_indices(largest: bool, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Each index is that of the last element so far that was the extreme, or was NaN."""
    if x.ndim == 0:
        value, index = with_indices(largest, x[None], 0)
        return value[0], index[0]
    values = running_extreme(x, dim, largest)
    along = [-1 if axis == dim % x.ndim else 1 for axis in range(x.ndim)]
    positions = torch.arange(x.shape[dim], device=x.device).view(along)
    return values, running_extreme(torch.where((x == values) | x.isnan(), positions, 0), dim, True)


TABLE: dict[Any, Callable[..., Any]] = {
    aten.cummax.default: partial(with_indices, True),
    aten.cummin.default: partial(with_indices, False),
}
