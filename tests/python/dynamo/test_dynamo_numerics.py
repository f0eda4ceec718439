"""Where halves round, the range of moments, and random ops, against eager."""

import random

import pytest
import torch
import torch.nn.functional as F
from compiling import agrees, compiled, fallbacks

HALVES = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
EXACTLY = {"rtol": 0, "atol": 0}
LINKS = """
    {a} + {b}; {a} - {b}; {a} * {b}; {a} + {k}; {k} - {a}; {a} * {k}; {k} * {a}; -{a}
    {a} + {s}; {s} - {a}; {a} * {s}; {s} * {a}; {a}.clone().mul_({b}); {a}.clone().sub_({s})
    ({a}.float() * {b}).to(x.dtype); {a}.to(other).to(x.dtype); ({a}.double() * 1.1).to(x.dtype)
    {a} + counts; counts * {a}; ({a} * 50).clamp(-9e3, 9e3).nan_to_num().int().to(x.dtype)
    ({a} > {b}) * {a}; ({a} == {a} + {k}) + {b}; torch.where({a} <= {s}, {a}, {k})
    torch.where({a} * {b} >= {k}, {s}, {b}); {a}.clone().add_({b}.float() * 1.01)
"""


@HALVES
@pytest.mark.parametrize("seed", range(4))
def test_chains_of_arithmetic_casts_and_comparisons_give_eagers_bits(device, dtype, seed):
    rng, names, lines = random.Random(seed), ["x", "y"], []
    links = [link.strip() for link in LINKS.strip().replace("\n", ";").split(";")]
    for link in rng.sample(links, len(links)):
        a, b = rng.choice(names[-3:]), rng.choice(names)
        k = rng.choice([0.1, 0.3337, 3, 2307, -1.7e-3, "rate"])
        s = rng.choice(["wide", "narrow", "host", "whole"])
        names.append(f"v{len(lines)}")
        lines.append(f"{names[-1]} = {link.format(a=a, b=b, k=k, s=s)}")
        names.append(names[rng.randrange(2)])  # so that not all of it overflows
    scope = {"torch": torch, "other": ({torch.bfloat16, torch.float16} - {dtype}).pop()}
    body = "\n    ".join([*lines, f"return {', '.join(names[2::2])}"])
    exec(f"def chain(x, y, counts, wide, narrow, host, whole, rate):\n    {body}", scope)
    fused = compiled(scope["chain"])

    def arguments(rate):
        x, y = (3 * torch.randn(2, 1027, device=device)).to(dtype)
        singles = [(0.3337, torch.float64), (-1.013, torch.float32), (2307, torch.int64)]
        wide, narrow, whole = (torch.tensor(v, dtype=t, device=device) for v, t in singles)
        counts = torch.randint(-3000, 3000, x.shape, device=device)
        return [x, y, counts, wide, narrow, torch.tensor(0.7131), whole, rate]

    for rate in 0.123, 0.777:  # a constant, and then an argument
        agrees(scope["chain"], lambda r=rate: arguments(r), fused, **EXACTLY)
    assert fallbacks() <= ({"prims.convert_element_type.default"} if device == "cuda" else set())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_quotient_by_a_constant_has_eagers_bits(device, dtype):
    def quotients(x):
        return x / 127, x / 0.3, x / -448.0, x / 0

    agrees(quotients, lambda: [torch.randn(4099, device=device).to(dtype)], **EXACTLY)


def test_a_tensor_of_rank_0_promotes_as_in_eager(device):
    x = torch.tensor([0.1], dtype=torch.bfloat16, device=device)
    assert compiled(torch.add)(x, torch.tensor(-0.1, dtype=torch.float64, device=device)) == 0


@HALVES
def test_a_cast_rounds_as_often_as_eagers(device, dtype):
    def arguments():
        ties = torch.tensor([1 + 2**-8, 1 + 2**-11], dtype=torch.float64, device=device)
        return [ties + 2**-40, torch.tensor([2**30 + 2**22 + 1, 2049], device=device)]

    agrees(lambda x, i: (x.to(dtype), i.to(dtype), i.int().to(dtype)), arguments, **EXACTLY)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_cast_to_an_integer_that_cannot_hold_it_gives_eagers_value(device, dtype):
    large = torch.tensor([torch.inf, 1e19, 2.0**40 + 2**20, 3e9, 2.0**31, 70_000, 300.5, torch.nan])
    kinds = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
    agrees(
        lambda x: [x.to(k) for k in kinds], lambda: [torch.cat([large, -large]).to(device, dtype)]
    )


def test_kahan_summation_advances(device):
    def step(total, carry, term):
        y = term - carry
        t = total + y
        carry.copy_((t - total) - y)
        total.copy_(t)

    state = [torch.tensor([v], dtype=torch.bfloat16, device=device) for v in (256, 0, 0.25)]
    fused = compiled(step)
    for _ in range(64):
        fused(*state)
    assert state[0] == 272


def test_an_overflow_is_seen_and_a_maximum_is_found_again(device):
    big = torch.tensor([300.0], dtype=torch.float16, device=device)
    assert compiled(lambda a: (a * a).float().isinf())(big)
    x = torch.ones(4, dtype=torch.bfloat16, device=device, requires_grad=True)
    compiled(lambda x: x.tanh().float().amax())(x).backward()
    assert all(abs(g - 0.105) < 0.005 for g in x.grad.tolist())


def test_products_scale_and_add_before_they_round(device):
    def function(a, c):
        return (
            torch.addmm(c[0], a, a.T, alpha=0.125),
            torch.addmm(c, a, a.T),
            torch.addmv(c[0], a, a[0], alpha=0.125, beta=0),
            torch.baddbmm(c, a[None], a.T[None], alpha=0.125),
            torch.addr(c, a[:, 0] * 8, a[:, 1] * 8, alpha=0.125),
        )

    half = {"dtype": torch.float16, "device": device}
    a, c = torch.full((2, 64), 40, **half), torch.full((2, 2), -60000, **half)
    results, _ = agrees(function, lambda: [a, c], **EXACTLY)
    assert all(result.isfinite().all() for result in results[:4])


SINGLE_OPS = {
    "activations": lambda x, y: [
        *(f(x) for f in (F.gelu, F.silu, F.mish, F.softplus, F.elu, F.celu, F.hardswish, F.glu)),
        *(f(x) for f in (F.hardsigmoid, F.leaky_relu, F.logsigmoid, F.softshrink, torch.deg2rad)),
        F.prelu(x, y[0].clone()),
    ],
    "norms": lambda x, y: [
        *(x.softmax(1), x.log_softmax(1), x.logsumexp(1), x.norm(dim=1), *torch.std_mean(x, 1)),
        F.layer_norm(x + 30, (64,), y[0], y[1]),
        F.group_norm(x, 4, y[0], y[1]),
        F.batch_norm(x, None, None, y[0], y[1], training=True),
        F.batch_norm(x, y[2].detach(), y[3].detach().abs(), y[0], y[1]),
        F.rms_norm(x, (64,), y[0]),
        torch._weight_norm(x, y[:, :1].clone()),
    ],
    "pairs": lambda x, y: [
        *(f(x, y, reduction="none") for f in (F.mse_loss, F.huber_loss, F.smooth_l1_loss)),
        F.binary_cross_entropy_with_logits(x, y.sigmoid(), reduction="none"),
        F.binary_cross_entropy(x.sigmoid(), y.sigmoid().detach(), reduction="none"),
        *(x.logaddexp(y), x.xlogy(y.abs()), x.sigmoid().logit(), x.lerp(y, 0.3), x**3),
        *(x.addcmul(x, y, value=0.3), x.addcdiv(y, x, value=0.3), x.add(y, alpha=0.3)),
    ],
}


@HALVES
@pytest.mark.parametrize("group", SINGLE_OPS)
def test_nothing_rounds_inside_one_op(device, dtype, group):
    def errors(function):
        """Of each result and of its gradient, against f64."""
        found = []
        for run, kind in (SINGLE_OPS[group], torch.float64), (function, dtype):
            torch.manual_seed(0)
            x, y = torch.randn(2, 200, 64, device=device).to(dtype).to(kind)
            found.append([])
            for at in range(len(SINGLE_OPS[group](x, y))):
                results = run(x.requires_grad_(), y)
                weights = torch.randn(results[at].shape, device=device).to(dtype).to(kind)
                found[-1] += [results[at], *torch.autograd.grad(results[at], x, weights)]
        return [(got - want).norm().item() for want, got in zip(*found, strict=True)]

    pairs = zip(errors(compiled(SINGLE_OPS[group])), errors(SINGLE_OPS[group]), strict=True)
    assert [(at, ours / own) for at, (ours, own) in enumerate(pairs) if ours > 1.15 * own] == []


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("length", [4, 300, 70_000])
def test_moments_are_finite_and_not_zero_where_eagers_are(device, dtype, length):
    def moments(x):
        rows = x.std(1), x.var(1), x.mean(1), *torch.var_mean(x, 1), *torch.std_mean(x, 1)
        return torch.stack([*rows, x.T.contiguous().std(0)])

    most, least = torch.finfo(dtype).max, torch.finfo(dtype).tiny
    scales = [
        most / 2,
        most / length / 4,
        most**0.8,
        most**0.52,
        most**0.45,
        least**0.65,
        least * 9,
    ]
    patterns = torch.stack([torch.eye(1, length)[0], torch.ones(length), torch.rand(length)])
    x = torch.cat([patterns.double() * scale for scale in scales]).to(device, dtype)
    got, want = compiled(moments)(x), moments(x)
    is_known = want.isfinite() & (want.abs() > least)
    assert got[want.isfinite()].isfinite().all()
    torch.testing.assert_close(got[is_known], want[is_known], rtol=0.02, atol=0)


@HALVES
def test_dropout_draws_in_f32(device, dtype):
    y = compiled(lambda x: F.dropout(x, 0.001))(torch.ones(1 << 22, dtype=dtype, device=device))
    assert abs((y == 0).float().mean() - 0.001) < 1e-4


@pytest.mark.parametrize("budget", [0, 0.01, 0.5])
@pytest.mark.parametrize("fallback_random", [False, True])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_recomputed_random_op_repeats_its_values(device, budget, fallback_random, dynamic):
    def function(x):
        return F.dropout(F.dropout(x, 0.5) * torch.randn_like(x), 0.25).flatten()

    x = torch.ones(40, 25, device=device, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        y = compiled(function, dynamic=dynamic, options={"fallback_random": fallback_random})(x)
        y.sum().backward()
    torch.testing.assert_close(x.grad.flatten(), y)
    assert 300 < y.count_nonzero() < 450


def test_numbers_that_change_may_be_negative_divisors(device):
    def function(x, n, m):
        return x + n // m, x * (n % m), x[n // m :].sum(), x.roll(n % m)

    fused = compiled(function)
    for numbers in (7, 2), (9, 4), (7, -2), (-7, -2), (-9, 4), (8, -4):
        agrees(function, lambda n=numbers: [torch.randn(9, device=device), *n], fused)


def test_a_float_that_changes_is_compared_as_a_number(device):
    def function(counts, half, bound):
        return counts > bound, half == bound

    def arguments(bound):
        half = torch.tensor(0.1, dtype=torch.float16, device=device)
        return [torch.tensor([2**24 + 1], device=device), half, bound]

    fused = compiled(function)
    for bound in 0.5, 0.1, 2**24 + 0.5:
        agrees(function, lambda b=bound: arguments(b), fused)
