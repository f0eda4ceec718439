"""8-bit floats, wide unsigned integers, views as another dtype, and shifts."""

import math

import pytest
import torch
from compiling import agrees, compiled, fallbacks

import fusewire.dynamo

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
UNSIGNED = torch.uint16, torch.uint32, torch.uint64


def same_bits(function, *arguments):
    for actual, expected in zip(compiled(function)(*arguments), function(*arguments), strict=True):
        assert (actual.dtype, actual.stride()) == (expected.dtype, expected.stride())
        assert torch.equal(actual.view(torch.uint8), expected.view(torch.uint8)), actual.dtype
    assert not fallbacks()


def test_8_bit_floats_overflow_as_in_eager(device):
    halves = torch.arange(2**16, device=device).short().view(torch.bfloat16)
    edges = torch.tensor([464, 464.00003, 61440, 61439.996, 2**-10, 2**-17], device=device)
    integers = torch.arange(-70000, 70000, device=device)

    def f(*xs):
        return [x.to(dtype) for x in xs for dtype in (E4M3, E5M2)]

    same_bits(f, halves, torch.cat([edges, -edges]), edges.double() * (1 + 2**-40), integers)


def test_unsigned_casts_are_eagers(device):
    floats = [0, 0.9, -0.9, -2, -70000, 65535.5, 65538, 2.0**31, 3e9, 2.0**63, 1.5e19, 5e9]
    floats = torch.tensor([*floats, math.inf, -math.inf, math.nan], device=device)
    integers = torch.tensor([-1, 2**63 - 1, -(2**63) + 2**39 + 1, 2**24 + 2**16 + 1], device=device)

    def f(x, i):
        wide = [i.to(u).to(dtype) for u in UNSIGNED for dtype in (torch.float32, torch.bfloat16)]
        # What a float past i32 becomes as a narrower integer varies within one version of eager.
        return [x[:7].to(torch.uint16), x[:9].to(torch.uint32), x.to(torch.uint64), *wide]

    same_bits(f, floats, integers)


def test_quantizing_by_blocks_is_one_fusion(device):
    def f(x):
        blocks = x.float().unflatten(-1, (-1, 128))
        scale = blocks.abs().amax(-1, keepdim=True) / 512
        return (blocks / scale).to(E4M3), scale

    same_bits(f, torch.randn(5, 256, device=device).bfloat16())
    assert fusewire.dynamo.report().fusions == 1


def test_shifts_unpack_nibbles(device):
    def f(packed, counts):
        nibbles = torch.stack((packed & 15, packed >> 4), -1).flatten(-2)
        counts <<= 1
        return nibbles.bfloat16() - 8, packed.int() << counts, counts >> packed, 3 << counts

    def make():
        return torch.randint(256, (3, 8), dtype=torch.uint8).to(device), torch.arange(
            -2, 22, 3
        ).int().to(device)

    agrees(f, make)
    assert not fallbacks()


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_of_computed_values_stay_in_the_fusion(device, dynamic):
    def f(x):
        exponents = ((x * 2).view(torch.int32) >> 23) & 255
        parts = (x + 1).view(torch.uint8) ^ 1
        return (
            exponents,
            parts.view(torch.int64) + 1,
            (x > 0).view(torch.int8) - 1,
            x.view(torch.int32) + 1,
        )

    agrees(f, lambda: (torch.randn(3, 6, device=device),), compiled(f, dynamic=dynamic))
    assert not fallbacks()
    assert fusewire.dynamo.report().fusions == 1


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64])
def test_views_as_another_dtype_alias_as_in_eager(device, dtype):
    def f(x, y):
        bits = x.view(dtype)
        bits[1:] ^= 1
        doubled = y * 2
        y.view(dtype).copy_(bits.flip(0))
        return bits, x + 1, doubled, doubled.view(dtype)

    (bits, _, doubled, view), (x, _) = agrees(
        f, lambda: torch.randn(2, 4, 6, device=device).clone().unbind(), rtol=0, atol=0
    )
    assert (bits.data_ptr(), view.data_ptr()) == (x.data_ptr(), doubled.data_ptr())


def test_an_8_bit_cache_is_written_in_place(device):
    def f(cache, k):
        cache[:, 2:4] = k.to(E4M3)
        return (cache.float().sum(1),)

    k = torch.randn(3, 2, device=device)
    caches = [torch.ones(3, 8, device=device).to(E4M3) for _ in range(2)]
    torch.testing.assert_close(compiled(f)(caches[0], k), f(caches[1], k))
    assert torch.equal(caches[0].float(), caches[1].float())
    assert not fallbacks()


@pytest.mark.parametrize("dtype", [E5M2, torch.uint32])
@pytest.mark.parametrize(
    "op", [torch.neg, lambda x: x + x, lambda x: x * x, lambda x: x == x, torch.amax]
)
def test_an_op_runs_only_if_eager_has_it(device, op, dtype):
    x = torch.tensor([1, 2, 3], device=device).to(dtype)
    try:
        expected = op(x)
    except RuntimeError:
        with pytest.raises(RuntimeError, match="not implemented for"):
            compiled(lambda x: op(x))(x)
    else:
        assert torch.equal(compiled(lambda x: op(x))(x).float(), expected.float())
        assert not fallbacks()


@pytest.mark.parametrize(("own", "other"), [(E4M3, torch.float32), (torch.uint32, torch.int64)])
def test_what_eager_will_not_promote_is_an_error(device, own, other):
    x = torch.ones(3, device=device)
    with pytest.raises(RuntimeError, match="Promotion for"):
        compiled(lambda x: x.to(own) * x.to(other))(x)
