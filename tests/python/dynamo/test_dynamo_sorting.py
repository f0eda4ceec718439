"""Sorts, selections and scatters that combine, under torch.compile."""

import pytest
import torch
from compiling import agrees, compiled, fallbacks


def scores(device, *shape):
    """With ties, both zeros and NaN."""
    x = torch.randint(-4, 5, shape, device=device) * torch.randn(shape, device=device).sign()
    x[0, 2] = x[0, 4] = torch.nan
    return x


def test_ties_and_nan_go_where_eager_puts_them(device):
    def function(x):
        return (
            x.T.sort(stable=True, dim=0, descending=True),
            (x > 0).argsort(stable=True),
            x[1, 1].sort(),
            (x.argmin(1), x.argmax(), (x > 1).max(1)),
            (x.median(1).values, x.nanmedian(1, keepdim=True).values, x[1:].median()),
        )

    fused = compiled(function, dynamic=True)
    agrees(function, lambda: [scores(device, 5, 7)], fused)
    assert not fallbacks()


def test_selections_and_their_gradients(device):
    def function(x):
        weights, experts = x.softmax(-1).topk(3)
        return weights / weights.sum(-1, keepdim=True), experts, *x.kthvalue(2), *x.median(1)

    def trained(run, x):
        results = run(x)
        (results[0][:, 0] + results[2] * results[4]).sum().backward()
        return results, x.grad

    def arguments():
        return [torch.randn(6, 16, device=device, requires_grad=True)]

    fused = compiled(function)
    agrees(lambda x: trained(function, x), arguments, lambda x: trained(fused, x))
    assert not fallbacks()


def test_a_sort_sees_what_was_there_before_an_update(device):
    def function(x):
        values, order = x.sort(stable=True)
        x.copy_(values * 2)
        return order, x.topk(0).values

    agrees(function, lambda: [scores(device, 3, 9)])
    assert not fallbacks()


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, True), (torch.int32, False)])
def test_scatters_combine_as_in_eager(device, dtype, dynamic):
    def function(x, index, source):
        line = index[:, 0]
        x[1:].index_add_(0, line, source, alpha=2)
        return (
            x.scatter_add(0, line[:, None].expand_as(source), source),
            x.scatter_reduce(0, index, source, "mean", include_self=False),
            x.scatter_reduce(0, index, source, "amin"),
            x.index_reduce(0, line, source, "amax", include_self=False),
            x[0, 0].index_add(0, line[0] * 0, source[0, 0]),
        )

    def arguments():
        x, source = (scores(device, n, 5) for n in (7, 11))
        if dtype == torch.int32:
            x, source = x.nan_to_num().int(), source.nan_to_num().int()
        return [x, torch.randint(4, (11, 3), device=device), source]

    agrees(function, arguments, compiled(function, dynamic=dynamic))
    assert not fallbacks()


def test_gradients_of_scatters(device):
    def function(x, index, source):
        return x.index_add(0, index[:, 0], source) * x.scatter_reduce(0, index, source, "amax")

    def gradients(run, x, index, source):
        return torch.autograd.grad(run(x, index, source).sum(), (x, source))

    def arguments():
        x, source = (torch.randn(n, 3, device=device, requires_grad=True) for n in (4, 9))
        return [x, torch.randint(4, (9, 3), device=device), source]

    fused = compiled(function)
    agrees(lambda *a: gradients(function, *a), arguments, lambda *a: gradients(fused, *a))
    assert not fallbacks()
