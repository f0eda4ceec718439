"""torch.compile's back end against eager: ops, shapes, dtypes, and what falls back."""

import pytest
import torch
import torch.nn.functional as F
from compiling import agrees, compiled, fallbacks
from torch.utils.checkpoint import checkpoint

import fusewire.dynamo


def arithmetic(x, y):
    i = (x * 9).int()
    return (
        (2 - x / y + x.sub(y, alpha=3) * 2**y).lerp(y, 0.3),
        (x**2 + y**3 + x.abs() ** -0.5).clamp(-4, 4),
        torch.where((x > 0) & (y <= 0.5), x.exp(), y.tanh()).addcdiv(x, y, value=2),
        (i // 4 + i % 3 + i.div(-2, rounding_mode="trunc")) ^ 5,
        x.masked_fill(i.bool().logical_xor(y.isnan()), -1).floor() + i / 2,
        (x > 1).any(0),
        (i != 3).all(),
    )


def activations(x, y):
    smooth = F.gelu(x) + F.gelu(y, approximate="tanh") + F.silu(x) + F.softplus(y) + F.mish(x)
    return smooth, F.relu(x) + F.leaky_relu(y) + F.elu(x) + F.hardswish(y) + F.logsigmoid(x)


def reductions(x, y):
    return (
        x.softmax(-1) * y + x.log_softmax(0),
        F.layer_norm(x, y.shape[1:], y[0], y[1]) + F.rms_norm(x, y.shape[1:], y[2]),
        x.amax(1) + y.mean(1) + x.std(1) + x.logsumexp(1) + y.norm(dim=1),
        F.mse_loss(x, y) + x.max(),
    )


def views(x, y):
    left, right = x.chunk(2, 1)
    rows = x.shape[0]
    return (
        torch.cat([-right, left], 1).flip(0) * y,
        torch.stack([x.T, y.t()]).flatten(1)[:, 1::3] + rows,
        F.pad(x[1:-1, None], (1, -2), value=2).squeeze(1).tril(1) * y[-1, 1:],
        x.roll(2, 1).repeat(2, 1) + torch.arange(2 * rows, device=x.device)[:, None],
        x.slice_scatter(y[:, 1::2], 1, 1, None, 2).select_scatter(y[0], 0, -1).triu(),
    )


def products(x, y):
    batched = torch.stack([x, y])
    return (
        F.linear(x, y, y[:, 0]).relu() @ x,
        torch.addmm(x, x @ y.T, y, beta=0.5, alpha=2),
        (batched @ batched.mT).sum(0) + x @ y[0] + x[0] @ y[1],
    )


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [arithmetic, activations, reductions, views, products])
def test_values_and_gradients(device, function, dynamic):
    def with_gradients(forward):
        def run(x, y):
            results = forward(x, y)
            loss = sum(r.sin().sum() for r in results if r.requires_grad)
            return results, torch.autograd.grad(loss, (x, y))

        return run

    fused = with_gradients(compiled(function, dynamic=dynamic))
    for shape in [(5, 8), (7, 12)][: 1 + dynamic]:
        with torch.compiler.set_stance("default" if shape == (5, 8) else "fail_on_recompile"):
            agrees(
                with_gradients(function),
                lambda s=shape: [
                    torch.randn(s, device=device).double().requires_grad_() for _ in "xy"
                ],
                fused,
                rtol=1e-6,
                atol=1e-6,
            )
    assert fallbacks() == set(), str(fusewire.dynamo.report())


@pytest.mark.parametrize("dynamic", [False, True])
def test_indexing(device, dynamic):
    def function(x, order, table):
        return (
            (x.index_select(1, order) + x[:, -order], x[table % 3], x[order[:1] % 2] * 2),
            (x.exp().gather(1, table), F.embedding(table, x.T), F.cross_entropy(x, table[:, 0])),
            (
                x.scatter(1, table, -1),
                x.scatter(1, order[None], x * 2),
                x.T.index_put([order], x[0, 0]),
                x.index_fill(1, -order[:3], 2),
                x.index_fill(0, order[0] % 5, x[1, 1]),
            ),
            x.half().index_copy(1, order[:2], x[:, 1:3].half() + 1),
        )

    def arguments():
        x, order = torch.randn(5, 8, device=device), torch.randperm(8, device=device)
        return [x, order, torch.randint(8, (5, 3), device=device)]

    agrees(function, arguments, compiled(function, dynamic=dynamic))
    assert fallbacks() == set(), str(fusewire.dynamo.report())


def test_a_half_maximum_is_found_again_in_the_backward_pass(device):
    x = torch.randn(64, 9, device=device).bfloat16().requires_grad_()
    compiled(lambda x: (x * 1.37 + 0.1).amax(1).sum())(x).backward()
    torch.testing.assert_close(x.grad.sum(1), torch.full_like(x[:, 0], 1.37))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.int32])
def test_ties_nans_and_signs(device, dtype):
    def function(x, y):
        return (
            (x.max(1), x.min(0, keepdim=True), x.argmax(), x[0, 0].argmin(0, True)),
            (x.fmax(y), x.fmin(y), x.copysign(y), y // 0.1, y.div(0.1, rounding_mode="trunc")),
        )

    nan = float("nan") if dtype.is_floating_point else 0
    x = torch.tensor([[1, 3, 3, -2], [5, nan, -2, nan], [1, -0.0, -2, 4]], device=device).to(dtype)
    agrees(function, lambda: [x, x.nan_to_num(1).flip(0)])
    assert fallbacks() == set()


def test_softmax_and_logsumexp_of_infinities(device, caplog):
    def function(x):
        return x.softmax(1), x.logsumexp(1), x.half().logsumexp((0, 1), True), x[:, :0].logsumexp(1)

    inf, nan = float("inf"), float("nan")
    x = torch.tensor([[1, -inf, 3], [-inf, -inf, -inf], [inf, 0, -inf], [nan, inf, 0]])
    with caplog.at_level("DEBUG", "fusewire"):
        agrees(function, lambda: [x.to(device)])
    assert "reciprocal(" in caplog.text and "div(" not in caplog.text


def test_dropout_under_activation_checkpointing(device):
    def function(x):
        return checkpoint(lambda x: F.dropout(x, 0.5), x, use_reentrant=False)

    x = torch.ones(1000, device=device, requires_grad=True)
    y = compiled(function)(x)
    y.sum().backward()
    assert torch.equal(x.grad, y) and 400 < y.count_nonzero() < 600


def test_long_chains_of_views_and_results_with_gaps(device):
    def function(x):
        y = x
        for _ in range(300):
            y = y.t()[:]
        return y + 1, x[:, ::2].slice_scatter(x[:1, 1::2], 0, 0, 1)

    agrees(function, lambda: [torch.randn(4, 4, device=device)], check_stride=True)


def test_results_keep_eagers_strides_and_aliasing(device):
    def function(x):
        y = x + 1
        return y, y[:, 1], x.mT, y.permute(0, 2, 3, 1).view(-1), x.contiguous() * 2

    x = torch.randn(2, 3, 4, 5, device=device).to(memory_format=torch.channels_last)
    results = compiled(function)(x)
    torch.testing.assert_close(results, function(x), check_stride=True)
    storages = [result.untyped_storage().data_ptr() for result in results]
    assert storages[0] == storages[1] == storages[3] and storages[2] == x.data_ptr()


def test_what_cannot_be_compiled_runs_in_pytorch_and_is_reported(device):
    def function(x):
        ordered = (x * 2).mode().values
        return (torch.fft.fft(ordered) * 2).abs() + x.diagonal(), x[x[0].argmax()[None]].cpu() + 1

    agrees(function, lambda: [torch.randn(6, 6, device=device)])
    report = fusewire.dynamo.report()
    assert report.fallbacks["aten.mode.default", "Fusewire has no such op"] == 1
    assert "aten.mul.Tensor: Fusewire lacks the dtype complex64" in str(report)
    assert report.compiled["aten.mul.Tensor"] == 1 and 0 < report.share() < report.share(["mode"])


def test_numbers_that_change_and_sizes_that_depend_on_data(device):
    def function(x, scale, count):
        kept = x[x > 0] * scale
        return kept.sum() + count, x * x.sum().item()

    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        fused = compiled(function, dynamic=True)
        for rest in (0.5, 3), (2.5, 4):
            agrees(function, lambda r=rest: [torch.randn(r[1] * 5, device=device), *r], fused)


def test_random_ops_follow_the_seed_and_dropout_keeps_its_mask(device):
    def function(x):
        return F.dropout(x, 0.25), torch.randn_like(x), torch.randn_like(x), torch.rand_like(x)

    x, fused = torch.ones(100_000, device=device, requires_grad=True), compiled(function)
    torch.manual_seed(1)
    first, second = fused(x), fused(x)
    torch.manual_seed(1)
    assert all(map(torch.equal, fused(x), first)) and not any(map(torch.equal, first, second))
    assert not torch.equal(first[1], first[2]) and abs(first[1].std() - 1) < 0.02
    first[0].sum().backward()
    assert torch.equal(x.grad, first[0]) and abs((x.grad == 0).float().mean() - 0.25) < 0.01
    assert fallbacks() == set()


def test_fallback_random_gives_eagers_numbers(device):
    def function(x):
        return x + torch.rand_like(x) * torch.randn(9, device=x.device)

    fused = compiled(function, options={"fallback_random": True})
    agrees(function, lambda: [torch.ones(9, device=device)], fused)


@pytest.mark.parametrize(
    "function",
    [
        F.cross_entropy,
        lambda x, at: F.embedding(at.int(), x),
        lambda x, at: x.index_select(0, at),
        lambda x, at: x.index_copy(0, at, x * 2),
        lambda x, at: x.scatter(0, at[None], 1),
    ],
)
def test_a_negative_index_is_an_error_where_it_is_in_eager(function):
    for run in function, compiled(function):
        with pytest.raises((IndexError, RuntimeError), match=r"out of (bounds|range)"):
            run(torch.ones(2, 3), torch.tensor([0, -1]))
