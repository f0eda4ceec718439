"""Losses, where PyTorch's own decomposition would keep or make a tensor that need not exist."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph

from fusewire.dynamo.nodes import aten, example, origin

MEAN = 1  # of ATen's reductions
NLL_GRADIENTS = aten.nll_loss_backward, aten.nll_loss2d_backward


def nll_loss_backward(
    gradient: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    """Compares each class with the target, so that it fuses with its users as no scatter would."""
    axis = min(x.ndim - 1, 1)
    target = target.long().unsqueeze(axis) if x.ndim > 1 else target.long().flatten()[:1]
    is_counted = target != ignore_index
    amount = -(gradient / total_weight if reduction == MEAN else gradient)
    if x.ndim > 1 and amount.ndim == x.ndim - 1:
        amount = amount.unsqueeze(axis)
    if weight is not None:
        amount = amount * weight[torch.where(is_counted, target, 0)]
    amount = torch.where(is_counted, amount, 0)
    classes = torch.arange(x.shape[axis], device=x.device).view(-1, *[1] * (x.ndim - 1 - axis))
    return torch.where(classes == target, amount, 0)


def skip_class_sums(joint: Graph) -> None:
    """Log-softmax's gradient sums that over the classes, of which only one is not 0."""
    for total in joint.find_nodes(op="call_function", target=aten.sum.dim_IntList):
        terms, dims = total.args[:2]
        if origin(total) is not aten._log_softmax_backward_data:
            continue
        if terms.target is aten._to_copy.default and origin(terms) is origin(total):
            terms = terms.args[0]
        if origin(terms) in NLL_GRADIENTS and terms.target is aten.where.self:
            rank = example(terms).ndim
            if [dim % rank for dim in dims] == [min(rank - 1, 1)]:
                total.target, total.args = aten._to_copy.default, terms.args[1:2]
                total.kwargs = {"dtype": example(total).dtype}


def soft_margin_loss_backward(gradient: Tensor, x: Tensor, target: Tensor, reduction: int) -> Any:
    """PyTorch's subtracts 1 from a sigmoid, which loses the gradients of confident answers."""
    wide = target.to(torch.promote_types(x.dtype, torch.float32))
    slope = -wide * torch.sigmoid(-wide * x) * gradient
    return (slope / x.numel() if reduction == MEAN else slope).to(x.dtype)


TABLE: dict[Any, Callable[..., Any]] = {
    aten.nll_loss_backward.default: nll_loss_backward,
    aten.nll_loss2d_backward.default: nll_loss_backward,
    aten.soft_margin_loss_backward.default: soft_margin_loss_backward,
}
