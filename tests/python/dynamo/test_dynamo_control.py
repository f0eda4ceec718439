"""Sizes that depend on data, and ops that call graphs, under torch.compile."""

import pytest
import torch
from compiling import agrees, compiled, fallbacks

import fusewire.dynamo

FOUND = {"aten.nonzero.default", "aten.index.Tensor", "aten._local_scalar_dense.default"}


def test_an_unbacked_size_serves_every_call(device):
    def function(x, w):
        x.mul_(2)
        return (x * w).softmax(0).T + 1, x.sum(0), torch.cat([x, x]).flatten() * x.shape[0]

    def arguments(rows):
        x = torch.randn(rows, 3, device=device)
        torch._dynamo.decorators.mark_unbacked(x, 0)
        return [x, torch.randn(3, device=device)]

    fused = compiled(function)
    for rows in 5, 1, 0:
        results = agrees(function, lambda rows=rows: arguments(rows), fused)[0]
        assert rows < 2 or results[0].stride() == (1, 3)
    assert not fallbacks() and fusewire.dynamo.report().fusions == 1


def after_nonzero(x, limit):
    places = (x > limit).nonzero()
    return x[places[:, 0], places[:, 1]] * 2, (places + 1).sum(0), places.T * 2


def after_a_mask(x, limit):
    rows = x[x[:, 0] > limit]
    x[x > limit] += 1
    return rows.softmax(0) + rows.sum(0)


def after_item(x, limit):
    count = (x[:, 0] > limit).sum().item()
    x[:count].mul_(2)
    return torch.arange(count, device=x.device)[:, None] * x[0] + count, x[:count].sum(0)


@pytest.mark.parametrize("function", [after_nonzero, after_a_mask, after_item])
def test_ops_after_a_size_that_depends_on_data(device, function):
    def arguments(limit):
        x = torch.arange(4.0, device=device)[:, None] - torch.arange(3, device=device)
        return [x, torch.tensor(limit, device=device)]

    fused = compiled(function)
    for limit in 0.5, 2.5, 9.0:  # several, one and none
        agrees(function, lambda limit=limit: arguments(limit), fused)
    assert fallbacks() - {"aten._assert_async.msg"} <= FOUND
    assert not fusewire.dynamo.report().eager_calls


def with_gradients(function):
    def run(*arguments):
        result = function(*arguments)
        leaves = [x for x in arguments if x.requires_grad]
        return result, result.stride(), torch.autograd.grad(result.square().sum(), leaves)

    return run


def test_gradients_through_a_size_that_depends_on_data(device):
    def function(x, limit):
        return x[x[:, 0] > limit].tanh() * 2

    fused = with_gradients(compiled(function))
    for limit in 0.0, 9.0:

        def arguments(limit=limit):
            return [torch.randn(6, 3, device=device).requires_grad_(), torch.tensor(limit)]

        agrees(with_gradients(function), arguments, fused)
    assert "aten.tanh.default" in fusewire.dynamo.report().compiled


@pytest.mark.parametrize("dynamic", [False, True])
def test_both_branches_are_compiled_in_both_passes(device, dynamic):
    def function(x, w, sign):
        y = torch.cond(sign > 0, lambda a: (a * w).sin(), lambda a: a.cos(), [x.T * 2])
        return y + 1

    def expected(x, w, sign):
        return ((x.T * 2 * w).sin() if sign > 0 else (x.T * 2).cos() + 0 * w) + 1

    fused = with_gradients(compiled(function, dynamic=dynamic))
    for sign in 1, -1:

        def arguments(sign=sign):
            x, w = (torch.randn(*s, device=device, requires_grad=True) for s in ((4, 5), (4,)))
            return [x, w, torch.tensor(sign, device=device)]

        agrees(with_gradients(expected), arguments, fused)
    assert not fallbacks() and fusewire.dynamo.report().compiled["aten.sin.default"] >= 2


def test_a_loop_is_compiled(device):
    def step(n, x):
        return n - 1, x.tanh() + x.sum(0)

    def function(n, x):
        return torch.while_loop(lambda n, x: n > 0, step, (n, x))[1] * 2

    def expected(n, x):
        while n > 0:
            n, x = step(n, x)
        return x * 2

    fused = compiled(function)
    for turns in 3, 0:
        n = torch.tensor(turns, device=device)
        agrees(expected, lambda n=n: [n, torch.randn(4, 3, device=device)], fused)
    assert not fallbacks() and "aten.tanh.default" in fusewire.dynamo.report().compiled


def test_a_region_is_compiled_once_for_all_its_calls(device):
    @torch.compiler.nested_compile_region
    def layer(x, w):
        return (x * w).erf() + x

    def function(x, w):
        for _ in range(4):
            x = layer(x, w)
        return x

    def arguments():
        return [torch.randn(n, 5, device=device, requires_grad=True) for n in (4, 1)]

    agrees(with_gradients(function), arguments, with_gradients(compiled(function)))
    assert not fallbacks() and fusewire.dynamo.report().compiled["aten.erf.default"] == 1


def test_a_region_updates_the_real_tensors(device):
    @torch.compiler.nested_compile_region
    def append(cache, at, row):
        cache[at] = row.erf()
        return cache.sum(0)

    def function(cache, at, row):
        seen = cache[1:]
        first = append(cache, at, row)
        return append(cache, at + 1, first[None]), seen * 2

    def arguments():
        cache, row = (torch.randn(n, 5, device=device) for n in (6, 1))
        return [cache, torch.tensor([2], device=device), row]

    with torch.no_grad():
        agrees(function, arguments)
    assert not fallbacks() and fusewire.dynamo.report().compiled["aten.erf.default"] == 1


def test_a_fault_in_a_branch_lands_the_updates_before_it_once(device):
    if device != "cpu":
        pytest.skip("a GPU asserts instead")

    def function(before, after, table, i):
        before.add_(1)
        rows = torch.cond(table.sum() > 0, lambda: table[i], lambda: table[i] * 2)
        after.add_(rows.sum())

    before, after = torch.zeros(2, 3).clone().unbind()
    with pytest.raises(IndexError, match="index 9 is out of range"):
        compiled(function)(before, after, torch.ones(3), torch.tensor([9]))
    assert before.tolist() == [1, 1, 1] and after.tolist() == [0, 0, 0]


def test_the_report_counts_the_ops_of_an_eager_call_once(device):
    def function(x, y):
        x.add_(1)
        return (x * y)[0]

    x, fused = torch.ones(4, device=device), compiled(function)
    fused(x[:2], x[2:])
    assert fusewire.dynamo.report().share() == 1
    for _ in range(2):
        fused(x[:2], x[1:3])
    assert fallbacks() == {"add_", "mul"} and fusewire.dynamo.report().fallbacks.total() == 2
