"""Gradients, hooks and modes under torch.compile, against eager."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from compiling import agrees
from torch.autograd import forward_ad

import fusewire.dynamo


def compiled(function, **options):
    return torch.compile(function, backend="fusewire", **options)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, g):
        return -g


def hooked_view(x, w):
    v = (x * w).view(-1)
    v.register_hook(lambda g: g * 3)
    return [v]


def view_before_detach(x, w):
    y = x * w
    v = y[0]
    y.detach_()
    return [v * 2]


def detached_and_written(x, w):
    y = x * w
    detached = y.detach()
    detached[1:].copy_(w[1:] * 3)
    return y, detached


def reshaped_under_no_grad(x, w):
    y = x * w
    with torch.no_grad():
        y.unsqueeze_(0)
    return [y * 3]


def reversed_and_returned(x, w):
    y = x * w
    return y, Reversed.apply(y)


def unused_results(x, w):
    return (x * 0).sqrt(), w * 2, torch.cat([x, x.exp()]).split(2)[0] * 1, x * 2


def unused_across_pieces(x, w):
    a, b = x * 2, (w * 0).sqrt()
    return b.as_strided((2,), (1,)) * 2, a.as_strided((2,), (1,)) * 2


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        hooked_view,
        view_before_detach,
        detached_and_written,
        reshaped_under_no_grad,
        reversed_and_returned,
        unused_results,
        unused_across_pieces,
    ],
)
def test_gradients_of_the_last_result_alone(device, function, dynamic):
    def with_gradients(forward):
        def run(x, w):
            forward(x, w)[-1].square().sum().backward()
            return x.grad, w.grad

        return run

    def arguments():
        return [torch.rand(4, device=device, requires_grad=True) for _ in "xw"]

    agrees(with_gradients(function), arguments, with_gradients(compiled(function, dynamic=dynamic)))


def test_each_set_of_used_results_has_its_own_gradients(device):
    def function(x, w):
        y = x * w
        return y.sum(), y * w, w.exp()

    fused = compiled(function)
    for used in (0,), (2,), (0, 1, 2), (1, 2), (0,):
        x, w = (torch.rand(4, device=device, requires_grad=True) for _ in "xw")
        losses = [
            sum(results[at].sum() for at in used) for results in (fused(x, w), function(x, w))
        ]
        got, want = (torch.autograd.grad(loss, (x, w), allow_unused=True) for loss in losses)
        torch.testing.assert_close(got, want)


def test_a_block_without_autocast_has_gradients_in_f32(device):
    def function(x, w):
        with torch.autocast(device, enabled=False):
            return (x @ w).sum()

    x, w = (torch.randn(32, 32, device=device, requires_grad=True) for _ in "xw")
    with torch.autocast(device, torch.bfloat16):
        losses = compiled(function)(x, w), function(x, w)
    torch.testing.assert_close(*(torch.autograd.grad(loss, x) for loss in losses))


def test_swapping_a_parameters_data(device):
    def function(p, other):
        old = p.data
        p.data = other
        y = p * 2
        p.data = old
        return y

    def arguments():
        return [torch.ones(2, device=device, requires_grad=True), torch.zeros(2, device=device)]

    agrees(function, arguments, compiled(function))


def test_dropout_that_drops_nothing_gives_its_operand(device):
    def function(x):
        return F.dropout(x, 0.5, False).add_(1), F.dropout(x, 0.0).mul_(2)

    (first, second), (x,) = agrees(function, lambda: [torch.ones(3, device=device)])
    assert first is second is x


def test_a_tangent_passes_through(device):
    x = torch.zeros(3, device=device)
    with forward_ad.dual_level():
        y = compiled(lambda x: x.sin() * 2)(forward_ad.make_dual(x, x + 1))
        assert forward_ad.unpack_dual(y).tangent.tolist() == [2, 2, 2]


def test_an_inference_block_is_compiled_and_gives_inference_tensors(device):
    @torch.inference_mode()
    def function(x, w):
        return F.linear(x, w)[0] * 2

    result, _ = agrees(function, lambda: [*torch.randn(2, 3, 3, device=device)])
    report = fusewire.dynamo.report()
    assert result.is_inference() and report.fusions and not report.eager_calls
    assert not torch.is_inference_mode_enabled() and torch.is_grad_enabled()


def test_an_index_of_rank_0_cuts_the_graph(device):
    def function(cache, row, at):
        cache[:, at] = row * 2
        return cache[at].add_(1) * 3

    def arguments(at):
        return [*torch.randn(2, 4, 4, device=device), torch.tensor(at, device=device)]

    fused = compiled(lambda cache, rows, at: function(cache, rows[0], at))
    for at in 1, 3:
        agrees(lambda c, r, i: function(c, r[0], i), lambda at=at: arguments(at), fused)
    assert not fusewire.dynamo.report().eager_calls


def test_one_hot_under_vmap(device):
    def function(i):
        return torch.vmap(lambda j: F.one_hot(input=j, num_classes=4))(i)

    agrees(function, lambda: [torch.tensor([1, 2], device=device)])


def modes():
    torch.autocast_increment_nesting()
    return (
        torch.autocast_decrement_nesting(),
        torch.is_autocast_enabled("cpu"),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch._C._functorch.get_dynamic_layer_stack_depth(),
    )


def refused(x, i):
    return x[i] @ x


def untraced(x, i):
    return (x * 1).resize_(2).sum() + x.narrow(0, i[0], 1)


def cut(x, i):
    return x.as_strided((2, 2), (1, 2))[i] @ x


@pytest.mark.parametrize("body", [refused, untraced, cut])
@pytest.mark.parametrize("block", ["autocast", "no_grad", "inference_mode"])
def test_an_error_inside_a_block_leaves_no_mode_set(block, body):
    def function(x, i):
        with torch.autocast("cpu") if block == "autocast" else getattr(torch, block)():
            return body(x, i)

    before = modes()
    for last in 1, 9:
        with pytest.raises(IndexError) if last == 9 else contextlib.nullcontext():
            compiled(function)(torch.ones(2, 2), torch.tensor([last, 0]))
        assert modes() == before
