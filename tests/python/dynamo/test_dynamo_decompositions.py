"""Ops that the back end spells with simpler ones, and their gradients, against eager."""

import re

import pytest
import torch
import torch.nn.functional as F
from compiling import agrees, compiled, fallbacks
from torch.utils._pytree import tree_leaves

import fusewire.dynamo

INF, NAN = float("inf"), float("nan")
LAST = torch.channels_last


def with_gradients(function, arguments, device):
    given = [x.detach().to(device).requires_grad_(x.requires_grad) for x in arguments]
    results = tree_leaves(function(*given))
    outputs = [x for x in results if x.requires_grad]
    weights = [torch.arange(x.numel()).sin().view(x.shape).to(x) for x in outputs]
    inputs = [x for x in given if x.requires_grad]
    return results, torch.autograd.grad(outputs, inputs, weights) if outputs else ()


def layout(x):
    return [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1]


def check(function, device, *calls, tolerance=1e-4, **options):
    """The values are judged by a CPU's, since a GPU's kernels break some ties in other ways."""
    fused = compiled(function, **options)
    for arguments in calls:
        got = with_gradients(fused, arguments, device)
        wanted = with_gradients(function, arguments, "cpu")
        torch.testing.assert_close(
            got, wanted, rtol=tolerance, atol=tolerance, equal_nan=True, check_device=False
        )
        eager = with_gradients(function, arguments, device)[0]
        assert [*map(layout, got[0])] == [*map(layout, eager)]
    assert fallbacks() <= {"aten._assert_async.msg"}, str(fusewire.dynamo.report())


def leaf(*shape, memory_format=torch.contiguous_format):
    return torch.randn(shape).contiguous(memory_format=memory_format).requires_grad_()


def averages(x):
    return (
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.avg_pool3d(x, (1, 2, 17), (2, 3, 1), (0, 1, 4), ceil_mode=True),
        F.avg_pool2d(x, 2, divisor_override=3),
        F.adaptive_avg_pool2d(x, (4, 3)),
    )


def nearest(x):
    return (
        F.interpolate(x, scale_factor=(3, 0.5)),
        F.interpolate(x, (7, 29), mode="nearest-exact"),
    )


def smooth(x):
    return (
        F.interpolate(x, scale_factor=(2, 0.75), mode="bilinear"),
        F.interpolate(x, (3, 19), mode="bicubic", align_corners=True),
    )


def padding(x):
    return [F.pad(x, (2, 1, 3, 0), mode) for mode in ("reflect", "replicate", "circular")]


def windows(x):
    columns = F.unfold(x, (2, 3), dilation=(2, 1), padding=1, stride=2)
    return columns, (x * 2).unfold(3, 17, 1).sin(), (x + 1).diagonal(1, 3, 2).diag_embed(-1)


def writes_to_views(x):
    y = x * 2
    y[:, 1:, ::2].mul_(x[:, 1:, ::2])
    return y


@pytest.mark.parametrize("function", [averages, nearest, smooth, padding, windows, writes_to_views])
def test_images(device, function):
    check(function, device, [leaf(2, 4, 11, 18, memory_format=LAST)])


def test_one_trace_serves_images_of_any_size(device, fusions):
    def function(x):
        pooled = F.max_pool2d(x, 3, 2, 1)
        return pooled, F.interpolate(x, scale_factor=1.5, mode="bilinear")

    check(function, device, [leaf(2, 3, 13, 14)], [leaf(2, 3, 19, 8)], dynamic=True)
    assert len(fusions) == 2


def test_max_pooling_has_eagers_ties_and_nans(device):
    def function(x):
        return (
            F.max_pool2d(x, 3, 2, 1, return_indices=True),
            F.max_pool2d(x, (2, 17), 1, (1, 8), (2, 1), ceil_mode=True, return_indices=True),
            F.adaptive_max_pool2d(x, (4, 5), return_indices=True),
        )

    x, chance = torch.randn(2, 3, 9, 18).round(), torch.rand(2, 3, 9, 18)
    x = x.masked_fill(chance < 0.03, NAN).masked_fill(chance > 0.3, -INF)
    check(function, device, [x.requires_grad_()])


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, LAST])
def test_regular_resampling_is_only_views(device, fusions, memory_format):
    def function(x):
        return F.max_pool2d(F.relu(x), 3, 2, 1), F.interpolate(x, scale_factor=2) + 1

    check(function, device, [leaf(2, 8, 6, 6, memory_format=memory_format).detach().bfloat16()])
    (text,) = fusions
    assert not re.search(r"iota|index_select|gather|segment_set|= (max|sum)\(", text)


def test_grids(device):
    def function(x, grid):
        modes = ("bilinear", "zeros", False), ("nearest", "border", True)
        return [
            F.grid_sample(x, grid, *mode) for mode in (*modes, ("bicubic", "reflection", False))
        ]

    check(function, device, [torch.randn(2, 3, 5, 6), torch.randn(2, 4, 7, 2)])


def test_losses(device):
    def function(x, target, weight):
        return (
            F.cross_entropy(x, target, weight, ignore_index=1),
            F.cross_entropy(x[..., 0, 0], target[:, 0, 0], reduction="none"),
            F.nll_loss(x[0, :, 0, 0], target[0, 0, 0], weight, reduction="sum"),
            F.soft_margin_loss(x, x.detach().roll(1).sign()),
        )

    check(function, device, [leaf(4, 3, 2, 5), torch.randint(3, (4, 2, 5)), torch.rand(3)])


def test_a_loss_keeps_only_the_narrow_logits_and_stores_their_gradient_there(device, fusions):
    def function(x, weight, target):
        return F.cross_entropy(F.linear(x, weight).float().flatten(0, 1), target)

    x, weight = (leaf(*shape).to(device, torch.bfloat16) for shape in ((2, 16, 8), (500, 8)))
    target = torch.randint(500, (32,), device=device)
    wanted = torch.autograd.grad(function(x, weight, target), (x, weight))
    loss = compiled(function)(x, weight, target)
    (logits,) = [saved for saved in loss.grad_fn.saved_tensors if saved.numel() == 32 * 500]
    before = logits.clone()
    assert logits.dtype == torch.bfloat16
    for retains in True, False:
        got = torch.autograd.grad(loss, (x, weight), retain_graph=retains)
        torch.testing.assert_close(got, wanted, atol=2e-3, rtol=2e-2)
        assert torch.equal(logits, before) == retains
    assert not any("sum(" in text for text in fusions if "update" in text)


def test_searches(device):
    def function(bounds, x, rows, counts):
        return (
            torch.bucketize(x, bounds),
            torch.searchsorted(rows.sort().values, rows, side="right", out_int32=True),
            torch.searchsorted(bounds[:0], x),
            (torch.isin(x, bounds), torch.isin(x, bounds.repeat(5), invert=True)),
            rows.repeat_interleave(counts, 0, output_size=6),
            torch.pdist(rows),
        )

    bounds = torch.tensor([-INF, -1, 0, 0, 0.5, 2, NAN, NAN])
    x = torch.cat([torch.randn(9), bounds])
    check(function, device, [bounds, x, torch.randn(4, 5), torch.tensor([2, 0, 3, 1])])


def test_embeddings_bags_and_histograms(device):
    def function(weight, indices, offsets, factors):
        flat = indices.flatten()
        return (
            F.embedding(indices, weight, padding_idx=2, scale_grad_by_freq=True),
            F.embedding_bag(flat, weight, offsets, mode="mean", padding_idx=1),
            F.embedding_bag(indices, weight, mode="sum", per_sample_weights=factors),
            (flat.float().histc(4), flat.float().histc(64, -1, 7)),
        )

    offsets = torch.tensor([0, 3, 3, 10])
    check(function, device, [leaf(9, 5), torch.randint(9, (3, 7)), offsets, leaf(3, 7)])


def test_counts_read_only_their_length_on_the_host(device):
    def function(x, weights):
        return x.bincount() * 2, x.bincount(weights, minlength=20)

    agrees(
        function, lambda: [torch.randint(9, (30,), device=device), torch.rand(30, device=device)]
    )
    assert fallbacks() == {"aten._local_scalar_dense.default"}


def test_ramps_and_rare_functions(device):
    def function(x, i):
        ramps = (torch.linspace(-1, 3, n, device=x.device) for n in (0, 1, 7))
        return (
            (*ramps, torch.logspace(0, 3, 5, 2, device=x.device)),
            (torch.special.log_ndtr(x * 20), x.round(decimals=1), i.lcm(i.T), torch.t_copy(x)),
            (torch.cdist(x, x + 1, 1), x.trace(), x.rot90(), x.sinc(), x.renorm(2, 0, 1)),
        )

    check(function, device, [torch.randn(4, 6), torch.randint(-9, 9, (4, 4))])


def test_distributions_have_their_quartiles(device):
    def function(x):
        return (
            *(x.clone().exponential_(2), x.clone().cauchy_(1, 2), x.clone().log_normal_(0, 0.5)),
            *(
                torch.normal(x, 2.0),
                torch.bernoulli(x),
                torch.randperm(len(x), device=device) / 9999,
            ),
            torch.randint(-2, 1, x.shape, device=device).float(),
        )

    x, quartiles = torch.full((9999,), 0.4, device=device), torch.tensor([0.25, 0.5, 0.75])
    got, wanted = (
        torch.stack(f(x)).cpu().quantile(quartiles, 1) for f in (compiled(function), function)
    )
    torch.testing.assert_close(got, wanted, atol=0.1, rtol=0.3)
    assert fallbacks() <= {"aten._assert_async.msg"}


def test_a_scale_that_pytorchs_kernels_read_differently_is_left_to_them(device):
    x = torch.randn(1, 2, 10, device=device)
    assert torch.equal(*(f(x, scale_factor=1.05) for f in (compiled(F.interpolate), F.interpolate)))
    assert "its scale is at odds with its sizes" in str(fusewire.dynamo.report())


def test_tracing_leaves_pytorchs_own_kernels_in_place(device):
    op = torch.ops.aten.upsample_nearest2d.vec
    before = dict(op.py_kernels)
    compiled(torch.sin)(torch.ones(2, device=device))
    assert before and op.py_kernels == before


def test_bad_targets_and_counts_are_errors(device):
    if device != "cpu":
        pytest.skip("a device-side assertion would end the process")
    with pytest.raises(IndexError):
        compiled(lambda x, t: F.nll_loss(x, t))(torch.ones(1, 2, 2, 2), torch.full((1, 2, 2), 2))
    with pytest.raises(IndexError):
        compiled(lambda x: x.bincount())(torch.tensor([1, -2]))
    with pytest.raises(RuntimeError, match="output_size"):
        compiled(lambda n: torch.repeat_interleave(n, output_size=4))(torch.tensor([1, 2]))
