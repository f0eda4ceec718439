"""Writes, aliases and strides that a functional trace would get wrong, against eager."""

import pytest
import torch
import torch.nn.functional as F
from compiling import agrees, compiled
from torch.utils.checkpoint import checkpoint

import fusewire.dynamo

DYNAMIC = pytest.mark.parametrize("dynamic", [False, True])


def reasons():
    return " ".join(reason for _, reason in fusewire.dynamo.report().fallbacks)


WRITES = {
    "windows_with_gaps": lambda x: x.unfold(0, 2, 3).mul_(2).sum(),
    "overlapping_windows": lambda x: x.unfold(0, 3, 1).fill_(1) + 1,
    "one_of_overlapping_windows": lambda x: x.unfold(0, 3, 1)[1].add_(1) + x[:3],
    "expanded": lambda x: x.expand(3, -1)[1].add_(1) * x,
    "past_the_end": lambda x: x.as_strided((11,), (1,)).add_(1).sum(),
    "before_the_start": lambda x: x.add_(1).as_strided((4,), (2,), 0) * 2,
    "of_a_result": lambda x: (x * 2).as_strided((2, 2), (1, 3), 1).neg_() + x[:2],
    "as_integers": lambda x: x.view(torch.int32)[1:].bitwise_and_(-(2**22)).sum() + x,
    "diagonal": lambda x: x.view(2, 4).fill_diagonal_(7) + 1,
    "in_a_checkpoint": lambda x: checkpoint(
        lambda y: (y * 1).unfold(0, 2, 3).mul_(2).sum(), x, use_reentrant=False
    ),
}


@DYNAMIC
@pytest.mark.parametrize("name", WRITES)
def test_writes_through_views_that_cannot_be_undone(device, name, dynamic):
    def at(start, function):
        return lambda memory: function(memory[start : start + 8])

    fused = compiled(WRITES[name], dynamic=dynamic)
    for start in 2, 5, 0:
        agrees(at(start, WRITES[name]), lambda: [torch.randn(20, device=device)], at(start, fused))
    report = fusewire.dynamo.report()
    assert not report.eager_calls and (report.fusions or name == "in_a_checkpoint")


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, c: torch._foreach_add_([a, b, a], 1),
        lambda a, b, c: torch._foreach_add_([b, c], [a, b]),
        lambda a, b, c: torch._foreach_copy_([a, b], [b, a]),
        lambda a, b, c: torch._foreach_mul_([a[:2], a[1:]], 3),
        lambda a, b, c: torch._foreach_addcmul_([a, b], [c, c], [c, a]),
    ],
)
def test_foreach_takes_its_rows_in_order(function):
    agrees(function, lambda: [*torch.randn(3, 3).clone()])
    assert "meets another" in reasons()


def test_foreach_over_slices_of_one_buffer_is_one_fusion(device):
    agrees(
        lambda *xs: torch._foreach_add_(xs[:3], xs[3:]), lambda: [*torch.randn(6, 5, device=device)]
    )
    report = fusewire.dynamo.report()
    assert report.fusions == 1 and not report.fallbacks and not report.eager_calls


def test_the_same_slices_of_buffers_of_other_sizes(device):
    fused = compiled(lambda a, b: (a.add_(10), b * 1)[1])
    for size in 4, 8, 3:
        memory = torch.zeros(size, device=device)
        assert fused(memory[:2], memory[1:3]).tolist() == [10, 0]
    assert not fusewire.dynamo.report().eager_calls


def test_an_argument_that_overlaps_itself_only_on_a_later_call(device):
    fused = compiled(lambda x: x.fill_(1).sum(), dynamic=True)
    for step in 5, 2:
        memory = torch.zeros(20, device=device)
        assert fused(memory.as_strided((4, 3), (step, 1))) == 12
        assert memory.sum() == min(12, 3 * step + 3)


@DYNAMIC
def test_returned_views_lie_where_eagers_do(device, dynamic):
    def function(a, b, n):
        a.scatter_(1, torch.zeros(1, 1, dtype=torch.long, device=a.device), 10)
        y = b.T * 2
        y.tril_()
        return a[n:], a.T[0], y[n:], y, b.unsqueeze(0), y.t_()

    def places(run, side, n):
        memory = torch.arange(99.0, device=device)
        a, b = (memory[at : at + side**2].view(side, side).T for at in (side, 40))
        results = run(a, b, n)
        storages = [x.untyped_storage().data_ptr() for x in (memory, *results)]
        return [
            (x.tolist(), x.stride(), x.storage_offset(), storages.index(storage))
            for x, storage in zip(
                results[:3] + results[4:], storages[1:4] + storages[5:], strict=True
            )
        ]

    fused = compiled(function, dynamic=dynamic)
    for sizes in (4, 1), (5, 2), (4, 2):
        assert places(fused, *sizes) == places(function, *sizes)


def many_layouts(x, y):
    line = torch.ones(x.shape[1], device=x.device)
    return (
        *(x.roll(1, 0), x.roll((1, 2), (1, 3)), x.flip(1), x.tril(), x.repeat(1, 2, 1, 1)),
        *(x.softmax(1), x.log_softmax(-1), x.masked_fill(x > 0, 1), x.cumsum(1), x.sum(0, True)),
        *(F.pad(x, (1, 1)), torch.cat([x, y], 1), torch.stack([x, x]), x.where(x > 0, y), y + x),
        *(F.layer_norm(x, x.shape[-1:]), F.group_norm(x, 2), F.batch_norm(x, line, line)),
        *(F.pixel_shuffle(x, 2), F.glu(x, 1), F.prelu(x, line), F.logsigmoid(x), x.nan_to_num()),
        *(x.max(1).values, x.var(2), x.logsumexp(0), x.sort(1).values, F.avg_pool2d(x, 2)),
        *(x[:, x.new_zeros(2, dtype=torch.long)], x.clone().triu_(), x.double(), x.argmax(3)),
        *(x.scatter(1, x.new_zeros(1, 1, 1, 1, dtype=torch.long), 2), F.hardswish(x), x.xlogy(y)),
        *(F.mse_loss(x, y, reduction="none"), F.interpolate(x, scale_factor=2), x.roll(3)),
    )


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((2, 4, 6, 6), lambda x: x.contiguous(memory_format=torch.channels_last)),
        ((9, 16, 20, 12), lambda x: x.contiguous(memory_format=torch.channels_last)),
        ((2, 4, 6, 6), lambda x: x.mT),
        ((4, 4, 6, 12), lambda x: x.transpose(0, 1)[..., ::2]),
        ((1, 4, 6, 6), lambda x: x.expand(3, -1, -1, -1)),
    ],
)
def test_results_have_eagers_strides(device, shape, layout):
    def arguments():
        x = layout(torch.randn(shape, device=device))
        return [x, torch.rand(x.shape, device=device)]

    def strides(run):
        results = run(*arguments())
        return [[s for s, n in zip(x.stride(), x.shape, strict=True) if n > 1] for x in results]

    fused = compiled(many_layouts)
    agrees(many_layouts, arguments, fused, rtol=1e-4, atol=1e-4)
    assert strides(fused) == strides(many_layouts) and not fusewire.dynamo.report().eager_calls


def test_results_of_overlapping_windows_have_eagers_strides(device):
    def function(x):
        windows = x.unfold(0, 2, 1).T
        return windows.flip(0), windows.roll(1, 1), windows * 2

    agrees(function, lambda: [torch.randn(6, device=device)], check_stride=True)


def test_a_reshape_copies_where_eagers_does(device):
    def function(x):
        y = x.roll(1, 0)
        y.reshape(-1).add_(1)
        return y, y.as_strided((4,), (1,)) * 1

    layout = {"memory_format": torch.channels_last}
    agrees(function, lambda: [torch.randn(2, 2, 3, 2, device=device).contiguous(**layout)])


def test_an_input_with_gaps_is_still_copied_once_it_has_a_gradient(device):
    def function(x, w):
        x += w
        copy = x.contiguous()
        x.mul_(2)
        return copy

    def arguments():
        return [
            torch.ones(8, device=device)[::2].detach(),
            torch.ones(4, device=device).requires_grad_(),
        ]

    agrees(function, arguments)


# Backward passes


class Count(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, count, other):
        ctx.count, ctx.other = count, other
        count.add_(1)
        return x * 2

    @staticmethod
    def backward(ctx, g):
        ctx.count.add_(10)
        return g * ctx.other, None, None


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.scale = scale
        return x + 1

    @staticmethod
    def backward(ctx, g):
        return g / ctx.scale.sqrt(), None


@torch.library.custom_op("memory_tests::tracked", mutates_args=())
def tracked(x: torch.Tensor, total: torch.Tensor) -> torch.Tensor:
    return x * 3


def tracked_backward(ctx, g):
    ctx.total.add_(g.sum())
    return g * ctx.total, None


tracked.register_fake(lambda x, total: torch.empty_like(x))
tracked.register_autograd(
    tracked_backward, setup_context=lambda ctx, inputs, output: setattr(ctx, "total", inputs[1])
)


@pytest.mark.parametrize("start", [4, 2])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, b: Count.apply(x.sin(), a, b).cos(),
        lambda x, a, b: Count.apply(Count.apply(x * (a + 1), a, b), b, a),
        lambda x, a, b: Scaled.apply(x * x, a) * x,
        lambda x, a, b: tracked(x * x, a) * x,
        lambda x, a, b: tracked(x * a.add_(1).clone(), a) * x,
    ],
)
def test_a_backward_pass_works_on_the_real_buffers(device, function, start):
    def twice(forward):
        def run(x, memory):
            losses = [forward(x, memory[:4], memory[start : start + 4]).sum() for _ in "12"]
            memory.mul_(2)
            return [torch.autograd.grad(loss, x) for loss in losses]

        return run

    def arguments():
        return [torch.randn(4, device=device, requires_grad=True), torch.rand(8, device=device)]

    agrees(twice(function), arguments, twice(compiled(function)))


@pytest.mark.parametrize("used", [0, 1, 2])
def test_a_backward_pass_runs_just_where_eager_reaches_it(device, used):
    def function(x, first, second):
        counted = Count.apply(x, first, second)
        return counted * 2, x.sin(), Count.apply(x, second, counted)

    def with_gradient(forward):
        return lambda x, *counts: torch.autograd.grad(forward(x, *counts)[used].sum(), x)

    def arguments():
        return [torch.rand(4, device=device, requires_grad=at == 0) for at in range(3)]

    agrees(with_gradient(function), arguments, with_gradient(compiled(function)))


def test_a_function_that_is_given_one_tensor_twice_has_both_gradients(device):
    class Weighted(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            return a + b * 2

        @staticmethod
        def backward(ctx, g):
            return g, g * 2

    x = torch.ones(2, device=device, requires_grad=True)
    torch.compile(lambda x: Weighted.apply(x, x) * 2, backend="fusewire")(x).sum().backward()
    assert x.grad.tolist() == [6, 6]


def test_a_later_piece_may_update_what_eager_did_not_save(device):
    def function(w, x):
        y = w * 2
        loss = ((y + 1).sin() * (x + 1)).sum()
        x.unfold(0, 2, 2).mul_(3)
        y.unfold(0, 2, 2).mul_(3)
        return loss + y.sum()

    def with_gradient(forward):
        return lambda w, x: torch.autograd.grad(forward(w, x), w)

    def arguments():
        return [torch.randn(5, device=device, requires_grad=wanted) for wanted in (True, False)]

    agrees(with_gradient(function), arguments, with_gradient(compiled(function)))
    assert not fusewire.dynamo.report().eager_calls


def test_an_update_with_a_gradient_spares_a_saved_slice_of_the_same_buffer(device):
    def function(w, a, b):
        y = w * b.clone()
        a += w
        return y

    def with_gradient(forward):
        return lambda w, x: torch.autograd.grad(forward(w, x[:3].detach(), x[3:].detach()).sum(), w)

    def arguments():
        return [torch.randn(3, device=device, requires_grad=True), torch.randn(6, device=device)]

    agrees(with_gradient(function), arguments, with_gradient(compiled(function)))


# Custom ops

SEEN = []


@torch.library.custom_op("memory_tests::append", mutates_args=["cache"])
def append(cache: torch.Tensor, row: torch.Tensor, at: int) -> None:
    SEEN.append((cache.data_ptr(), cache.stride()))
    cache[at] = row


@DYNAMIC
def test_a_custom_op_that_mutates_gets_the_real_tensor(device, dynamic):
    def function(cache, row):
        before = cache.sum(1)
        append(cache[1], row * 2, 3)
        with torch.no_grad():
            append(cache[0].T, cache[1, :, 0] + 1, 2)
        return before - cache.sum(1)

    def arguments():
        return [torch.randn(2, 64, 8, device=device), torch.randn(8, device=device)]

    _, (cache, _) = agrees(function, arguments, compiled(function, dynamic=dynamic))
    assert SEEN[-2:] == [(cache[1].data_ptr(), (8, 1)), (cache.data_ptr(), (1, 8))]
    report = fusewire.dynamo.report()
    assert report.fusions == 3 and not any("copy" in op for op in report.compiled)
    assert "custom op that mutates" in reasons() and not report.eager_calls


def test_an_update_through_600_nested_slices(device):
    def function(x):
        for _ in range(600):
            x = x[1:]
        return x.add_(1)

    agrees(function, lambda: [torch.zeros(700, device=device)])
    assert not fusewire.dynamo.report().eager_calls


def test_unaligned_weights(device):
    if device != "cpu":
        pytest.skip("PyTorch cannot read such a tensor on a GPU")
    memory = bytearray(4 * 64 + 3)
    w = torch.frombuffer(memory, dtype=torch.float32, offset=3).view(8, 8).normal_()
    fused = compiled(lambda w, i: (w[i] @ w + w).relu())
    torch.testing.assert_close(fused(w, torch.arange(8)), (w @ w + w).relu())
    assert not fusewire.dynamo.report().fallbacks


def test_tracing_changes_no_tensor_that_a_graph_holds(device):
    class Counted(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.BatchNorm1d(3)
            self.count = torch.nn.Parameter(torch.zeros(()), requires_grad=False)

        def forward(self, x):
            return (self.norm(x) * self.count.add_(1),)

    module, twin, x = Counted().to(device), Counted().to(device), torch.rand(4, 3, device=device)
    fused = fusewire.dynamo.backend(torch.fx.symbolic_trace(module), [x])
    torch.testing.assert_close([fused(x), module.state_dict()], [twin(x), twin.state_dict()])
    assert fusewire.dynamo.report().fusions and not fusewire.dynamo.report().eager_calls
