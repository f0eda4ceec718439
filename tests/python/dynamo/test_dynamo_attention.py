"""`scaled_dot_product_attention` under torch.compile, against eager."""

import math

import pytest
import torch
import torch.nn.functional as F
from compiling import agrees, compiled, fallbacks
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

import fusewire.dynamo
from fusewire.dynamo.translate import assembly, attention

aten = torch.ops.aten
sdpa = F.scaled_dot_product_attention
KERNELS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


def compiled_attention():
    return sum(n for op, n in fusewire.dynamo.report().compiled.items() if "attention" in op)


def operands(device, dtype, queries, keys, key_heads=4, depth=64):
    """As a projection leaves them: [batch, position, head, d] in memory."""
    shapes = (2, queries, 4, depth), (2, keys, key_heads, depth), (2, keys, key_heads, depth)
    return [
        torch.randn(s, device=device).to(dtype).transpose(1, 2).requires_grad_() for s in shapes
    ]


def with_gradients(function, tensors):
    result = function(*tensors)
    weights = torch.linspace(-1, 1, result.numel(), device=result.device).mul(999).sin()
    return result, *torch.autograd.grad(
        result, tensors, weights.view(result.shape).to(result.dtype)
    )


def keeps(queries, keys, device):
    """The first row sees nothing, but under cuDNN, where eager then gives NaN gradients."""
    mask = torch.rand(2, 1, queries, keys, device=device) < 0.6
    if device.type == "cpu" or not torch.backends.cuda.cudnn_sdp_enabled():
        mask[:, :, 0] = False
    return mask


CASES = {  # the sizes, and the options for them
    "plain": (dict(queries=70, keys=136), lambda like: {}),
    "causal": (dict(queries=77, keys=77, depth=128), lambda like: dict(is_causal=True)),
    "top_left": (dict(queries=40, keys=72), lambda like: dict(is_causal=True, scale=0.2)),
    "grouped": (dict(queries=64, keys=64, key_heads=2), lambda like: dict(enable_gqa=True)),
    "decode": (dict(queries=1, keys=200), lambda like: {}),
    "odd_depth": (dict(queries=33, keys=33, depth=20), lambda like: dict(is_causal=True)),
    "bool_mask": (
        dict(queries=24, keys=64),
        lambda like: dict(attn_mask=keeps(24, 64, like.device)),
    ),
    "bias": (
        dict(queries=24, keys=50),
        lambda like: dict(attn_mask=like.new_empty(24, 50).normal_()),
    ),
    "lower_right": (
        dict(queries=40, keys=72),
        lambda like: dict(attn_mask=causal_lower_right(40, 72)),
    ),
}


def check_case(device, name, dtype, dynamic):
    """The error against f64 may be twice eager's."""
    sizes, make_options = CASES[name]
    tensors = operands(device, dtype, **sizes)
    options = make_options(tensors[0])

    def function(q, k, v):
        return sdpa(q, k, v, **options)

    try:
        eager = with_gradients(function, tensors)
    except RuntimeError as error:
        if "No available kernel" not in str(error) and "No viable backend" not in str(error):
            raise
        pytest.skip("PyTorch's kernel does not take this case")
    fused = torch.compile(function, backend="fusewire", dynamic=dynamic)
    ours = with_gradients(fused, tensors)
    assert compiled_attention() == 1 or name == "lower_right"  # Dynamo may not trace its bias
    if (mask := options.get("attn_mask")) is not None and name == "bias":
        options["attn_mask"] = mask.double()
    with sdpa_kernel(SDPBackend.MATH):
        if name == "lower_right":
            options["attn_mask"] = torch.ones(40, 72, dtype=torch.bool, device=device).tril(32)
        true = with_gradients(function, [x.detach().double().requires_grad_() for x in tensors])
    assert ours[0].stride()[1:] == eager[0].stride()[1:] or name in ("decode", "odd_depth")
    for got, usual, right in zip(ours, eager, true, strict=True):
        # PyTorch's backward pass works out the scores again, and rounds them its own way.
        floor = max(torch.finfo(dtype).eps, 8 * 2.0**-23 * (dtype == torch.float32))
        floor *= right.abs().max()
        limit = 2 * (usual.nan_to_num() - right).abs().max() + floor
        assert (got - right).abs().max() <= limit


@pytest.mark.parametrize(
    "name, dtype, dynamic",
    [
        ("causal", torch.bfloat16, False),
        ("top_left", torch.float32, False),
        ("grouped", torch.float32, True),
        ("bool_mask", torch.float64, False),
        ("bias", torch.float32, False),
        ("lower_right", torch.float32, False),
    ],
)
def test_results_and_gradients_on_the_host(device, name, dtype, dynamic):
    if device != "cpu":
        pytest.skip("it needs --device cpu")
    check_case(device, name, dtype, dynamic)


@pytest.mark.parametrize(
    "kernel, name, dtype, dynamic",
    [(kernel, name, torch.bfloat16, False) for kernel in KERNELS for name in CASES]
    + [(kernel, name, torch.float16, True) for kernel in KERNELS for name in ("causal", "bias")]
    + [("efficient", name, torch.float32, False) for name in ("bool_mask", "lower_right")],
)
def test_results_and_gradients_under_each_gpu_kernel(device, kernel, name, dtype, dynamic):
    if device != "cuda":
        pytest.skip("it needs --device cuda")
    with sdpa_kernel(KERNELS[kernel]):
        check_case(device, name, dtype, dynamic)


def masked(q, k):
    """A bias under which the first row sees nothing."""
    bias = q.new_zeros(2, 4, q.shape[2], k.shape[2])
    return bias.where(torch.arange(q.shape[2], device=q.device)[:, None] > 0, -math.inf)


def efficient_forward(q, k, v):
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return aten._efficient_attention_forward(q, k, v, *[None] * 5, 0.0, 2, True)


# Each op, what its first row's log-sum-exp is, and the last key that query 0 sees.
GPU_OPS = {
    "flash": (lambda *x: aten._scaled_dot_product_flash_attention(*x, 0.0, True), math.inf, -1),
    "cudnn": (lambda *x: aten._scaled_dot_product_cudnn_attention(*x, masked(*x[:2]), True), 0, 40),
    "efficient": (
        lambda *x: aten._scaled_dot_product_efficient_attention(
            *x, masked(*x[:2]), True, 0.0, True
        ),
        0,
        0,
    ),
    "efficient_forward": (efficient_forward, 0, -1),
}


@pytest.mark.parametrize("name", GPU_OPS)
def test_each_gpu_op_gives_what_its_meta_function_says(device, name):
    """The meta functions serve any device, so the host can try these too."""
    function, empty_lse, diagonal = GPU_OPS[name]
    q, k, v = tensors = [x.detach() for x in operands(device, torch.float16, 41, 40)]
    module = make_fx(function, tracing_mode="fake")(*tensors)
    run, report = assembly.assemble(module, False)
    items = run(list(tensors))
    with FakeTensorMode() as mode:
        metas = function(*map(mode.from_tensor, tensors))
    assert report.fusions == 1 and not report.fallbacks

    def form(x):
        return (x.shape, x.stride(), x.dtype) if isinstance(x, torch.Tensor) else x

    assert [*map(form, items)] == [*map(form, metas)]
    seen = torch.ones(41, 40, dtype=torch.bool, device=device).tril(diagonal)
    seen[0] = False
    scores = (q.float() @ k.float().mT / 8).masked_fill(~seen, -math.inf)
    result, lse = (
        items[0].transpose(1, 2) if name == "efficient_forward" else items[0],
        items[1].flatten(2),
    )
    expected = scores.softmax(3).nan_to_num() @ v.float()
    torch.testing.assert_close(result.float(), expected, atol=3e-3, rtol=2e-3)
    torch.testing.assert_close(lse[..., 1:41], scores.logsumexp(3)[..., 1:], atol=1e-4, rtol=1e-4)
    assert (lse[..., 0] == empty_lse).all() and (lse[..., 41:] == math.inf).all()


def test_dropout_stays_in_pytorch(device):
    tensors = [x.detach() for x in operands(device, torch.float16, 8, 8)]
    module = make_fx(
        lambda *x: aten._scaled_dot_product_flash_attention(*x, 0.5)[0], tracing_mode="fake"
    )(*tensors)
    _, report = assembly.assemble(module, False)
    assert [reason for _, reason in report.fallbacks] == ["it has dropout"]


def test_large_attention_that_would_store_its_scores_stays_in_pytorch(device, monkeypatch):
    monkeypatch.setattr(attention, "MOST_STORED_SCORES", 1000)
    agrees(
        sdpa,
        lambda: [x.detach() for x in operands(device, torch.float32, 16, 16)],
        compiled(lambda *x: sdpa(*x)),
    )
    assert [reason[:11] for _, reason in fusewire.dynamo.report().fallbacks] == ["it is large"]


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_the_cap_on_scores_holds_for_later_and_larger_calls(device, monkeypatch, is_checkpointed):
    monkeypatch.setattr(attention, "MOST_STORED_SCORES", 1000)
    largest, real = [0], assembly.build

    def build(cutter, region, wanted):
        built = real(cutter, region, wanted)
        if not built or not any(map(attention.attention_of, region.members)):
            return built

        def fusion(*inputs):
            largest.extend(x.shape[2] for x in inputs if torch.is_tensor(x) and x.ndim == 4)
            return built[0](*inputs)

        return fusion, *built[1:]

    def function(q):
        if is_checkpointed:
            return torch.utils.checkpoint.checkpoint(sdpa, q, q, q, use_reentrant=False)
        return sdpa(q, q, q)

    monkeypatch.setattr(assembly, "build", build)
    fused = compiled(function)
    for length in 5, 7, 200, 9, 300:
        q = torch.randn(1, 2, length, 16, device=device, requires_grad=True)
        (got,), (want,) = (torch.autograd.grad(run(q).sum(), q) for run in (fused, function))
        torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-3)
    assert max(largest) in ((0, 9) if is_checkpointed else (9,))  # PyTorch 2.11 wraps that one


def by_index_copy(cache, row, at, n):
    cache.index_copy_(2, at, row)


def by_subscript(cache, row, at, n):
    cache[:, :, at] = row


def by_scatter(cache, row, at, n):
    cache.scatter_(2, at.expand(row.shape), row)


def by_slice(cache, row, at, n):
    cache[:, :, n : n + 1] = row


def by_integer(cache, row, at, n):
    cache[:, :, n] = row[:, :, 0]


def decoding(device, n, heads_first=True):
    """Past position n, the caches hold NaN."""
    q, k, v = (
        torch.randn(2, heads, 1, 64, device=device).to(dtype_on(device)) for heads in (4, 2, 2)
    )
    caches = [torch.randn(2, 2, 300, 64, device=device).to(q.dtype) for _ in "kv"]
    for cache in caches:
        cache[:, :, n:] = math.nan
    if not heads_first:
        caches = [cache.transpose(1, 2).contiguous() for cache in caches]
    return [q, k, v, *caches, torch.tensor([n], device=device), n]


def dtype_on(device):
    return torch.float16 if device == "cuda" else torch.float32


def near(device):
    return dict(atol=2e-3, rtol=2e-3) if device == "cuda" else {}


def assert_no_cache_is_copied(text):
    (results,) = [line for line in text.splitlines() if "return" in line]
    assert "attention(" in text and text.count("update ") == 2 and "," not in results
    plan = fusewire.parse(text, on_hazard="reject").emit("segments")
    assert "temporary index_copy" not in plan and "temporary scatter" not in plan


@pytest.mark.parametrize(
    "append, dynamic",
    [
        (by_index_copy, False),
        (by_subscript, False),
        (by_scatter, False),
        (by_slice, True),
        (by_integer, False),
    ],
)
def test_appending_and_attending_are_one_fusion(device, fusions, append, dynamic):
    def step(q, k, v, keys, values, at, n):
        append(keys, k * 2, at, n)
        append(values, v, at, n)
        return sdpa(q, keys[:, :, : n + 1], values[:, :, : n + 1], enable_gqa=True)

    fused = compiled(step, dynamic=dynamic)
    for n in (150, 299) if dynamic else (150,):
        agrees(step, lambda n=n: decoding(device, n), fused, **near(device))
    assert not fallbacks() and len(fusions) == compiled_attention()
    for text in fusions:
        assert_no_cache_is_copied(text)


def test_a_cache_may_hold_its_positions_before_its_heads(device, fusions):
    def step(q, k, v, keys, values, at, n):
        keys[:, at] = k.transpose(1, 2)
        values[:, n : n + 1] = v.transpose(1, 2)
        k, v = (cache[:, : n + 1].transpose(1, 2) for cache in (keys, values))
        return sdpa(q, k, v, enable_gqa=True)

    agrees(step, lambda: decoding(device, 9, heads_first=False), **near(device))
    (text,) = fusions
    assert_no_cache_is_copied(text)


def reads_first(q, k, cache, at):
    before = sdpa(q, cache, cache)
    cache.index_copy_(2, at, k)
    return before, sdpa(q, cache, cache)


def appends_twice(q, k, cache, at):
    cache.index_copy_(2, at, k)
    first = sdpa(q, cache, cache)
    cache[:, :, 2:3] = first
    return sdpa(q, cache, cache), cache.sum(2)


def appends_its_own_row(q, k, cache, at):
    cache[:, :, 3:4] = cache[:, :, 5:6]
    return sdpa(q, cache, cache)


def attends_through_pytorchs_view(q, k, cache, at):
    cache[:, :, at] = k
    return sdpa(q, cache, cache.unfold(3, 64, 1)[:, :, :, 0])


def overwrites_what_it_attended_to(q, k, cache, at):
    result = sdpa(q, cache, cache)
    cache.zero_()
    return result


@pytest.mark.parametrize(
    "step",
    [
        reads_first,
        appends_twice,
        appends_its_own_row,
        attends_through_pytorchs_view,
        overwrites_what_it_attended_to,
    ],
)
def test_attention_sees_the_cache_as_eager_does(device, step):
    def arguments():
        tensors = [torch.randn(1, 2, n, 64, device=device).to(dtype_on(device)) for n in (1, 1, 8)]
        return [*tensors, torch.tensor([4], device=device)]

    agrees(step, arguments, **near(device))
    assert compiled_attention() > 0
