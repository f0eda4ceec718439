"""Scans under torch.compile, against eager."""

import pytest
import torch
from compiling import agrees, compiled, fallbacks

import fusewire


def test_dtypes_follow_eager(device):
    def function(x, i, mask, one):
        return (
            *(x.cumsum(0), x.cumsum(-1, dtype=torch.int32), x.T.cumprod(1, dtype=torch.float64)),
            *(i.cumsum(1), i.cumprod(0), mask.cumsum(1), i.cumsum(1, dtype=torch.int8)),
            *(one.cumsum(0), one.logcumsumexp(-1), one.cummax(0), x[:, :0].cumsum(1)),
        )

    def arguments():
        x = torch.randn(6, 50, device=device) * 9
        return x, x.to(torch.int16), x > 0, x[0, 0].clone()

    agrees(function, arguments)
    assert not fallbacks()


def test_indices_of_ties_and_nans_are_eagers(device):
    def function(x):
        return x.cummax(1), x.cummin(0), (x > 0).cummin(-1), x[:0].cummax(0)

    def arguments():
        x = torch.randint(-3, 4, (7, 40), device=device).float()
        x[1, 5] = x[1, 20] = x[4, 5] = torch.nan
        x[2, :3] = -torch.inf
        return [x]

    agrees(function, arguments, compiled(function, dynamic=True))
    assert not fallbacks()


def test_gradients(device):
    def function(x):
        return x.cumsum(1).sin() + x.cumprod(0) + (x * 50).logcumsumexp(1) / 50

    def with_gradient(forward):
        return lambda x: torch.autograd.grad(forward(x).square().sum(), x)

    def arguments():
        x = torch.randn(4, 33, device=device, dtype=torch.float64)
        x[1, 2] = x[3, 2] = x[0, 7] = 0
        return [x.requires_grad_()]

    agrees(with_gradient(function), arguments, with_gradient(compiled(function)))
    assert not any("cum" in op for op in fallbacks())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.cumsum_(1),
        lambda x: x.exp().cumsum(0) * x,
        lambda x: x.flip(1).cumsum(1).flip(1),
        lambda x: x.softmax(-1).cumsum(-1),
    ],
)
def test_a_scan_and_its_neighbours_need_no_temporary(device, fusions, function):
    agrees(function, lambda: [torch.randn(5, 32, device=device)])
    (text,) = fusions
    assert fusewire.parse(text).explain()["workspace_bytes"] == 0


@pytest.mark.parametrize("shape", [(1 << 22,), (1 << 20, 3), (300, 5000)])
def test_a_long_sum_is_accurate_and_repeats(device, shape):
    torch.manual_seed(0)
    x = torch.rand(shape, device=device)
    fused = compiled(lambda x: x.cumsum(0))
    first = fused(x)
    torch.testing.assert_close(first.double(), x.double().cumsum(0), rtol=5e-7, atol=0)
    assert all(torch.equal(fused(x), first) for _ in range(100 if x.is_cuda else 3))
