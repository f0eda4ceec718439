"""What NumPy gives for matrix products, and Philox for random numbers."""

import numpy as np
from batch import NAMES, Batch, is_float, rounded, widened
from pointwise import precise, random_values


def matmul_batch(dtype):
    rng = np.random.default_rng(5)

    def values(*shape):
        if is_float(dtype):
            return rounded(rng.standard_normal(shape), dtype)
        return random_values(rng, dtype, int(np.prod(shape))).reshape(shape)

    inputs = dict(a=values(2, 3, 5, 24), b=values(24, 8), v=values(24), c=values(8))
    batch = Batch(**{**inputs, "a": ("[P, 3, M, K]", inputs["a"]), "b": ("[K, N]", inputs["b"])})
    a, b, v, c = (precise(x) if is_float(dtype) else x for x in inputs.values())

    def product(call, x, y, bias=0):
        if not is_float(dtype):
            return batch.exact(call, np.asarray(x @ y + bias, dtype))
        eps = np.finfo(widened(inputs["a"]).dtype).eps
        batch.near(call, x @ y + bias, dtype, 16 * eps * (abs(x) @ abs(y) + abs(bias)) + 1e-300)

    product("matmul(a, b)", a, b)
    product("matmul(a, b, c)", a, b, c)
    product("matmul(a, v)", a, v)
    product("matmul(v, b)", v, b)
    product("matmul(v, v)", v, v)
    product("matmul(a, permute(a, dims=[0, 1, 3, 2]))", a, a.swapaxes(2, 3))
    product("matmul(permute(a, dims=[0, 1, 3, 2]), a)", a.swapaxes(2, 3), a)
    product("matmul(permute(a, dims=[0, 2, 1, 3]), b)", a.swapaxes(1, 2), b)
    product(
        "matmul(slice(a, dim=1, stop=1), expand(b, shape=[4, K, N]))", a[:, :1], np.stack([b] * 4)
    )
    product(
        "matmul(flip(a, dims=[0, 2]), neg(b), flip(c, dims=[0]))", a[::-1, :, ::-1], -b, c[::-1]
    )
    product("matmul(slice(a, dim=3, step=2), slice(b, dim=0, start=12))", a[..., ::2], b[12:])
    product("matmul(slice(a, dim=3, start=1), slice(b, dim=0, stop=-1))", a[..., 1:], b[:-1])
    product("matmul(slice(a, dim=3, stop=1), slice(b, dim=0, stop=1), c)", a[..., :1], b[:1], c)
    product("matmul(slice(a, dim=3, stop=0), slice(b, dim=0, stop=0), c)", a[..., :0], b[:0], c)
    product("matmul(slice(a, dim=2, stop=0), b)", a[:, :, :0], b)
    product(
        "matmul(expand(v, shape=[7, K]), cat(b, b, dim=1))", np.stack([v] * 7), np.hstack([b, b])
    )
    product("linear(a, permute(b, dims=[1, 0]), bias=c)", a, b, c)
    product("linear(v, reshape(b, shape=[N, K]))", v, b.reshape(8, 24).T)
    product("stride_order(linear(a, v), stride_order=[0, 2, 1])", a, v)
    return batch


def philox(key, low, high):
    """The four words of each counter."""
    mask = 0xFFFFFFFF
    high = np.asarray(high, np.uint64)
    c = [
        np.full_like(high, low & mask),
        np.full_like(high, low >> 32 & mask),
        high & mask,
        high >> 32,
    ]
    for i in range(10):
        p, q = c[0] * 0xD2511F53, c[2] * 0xCD9E8D57
        keys = (key + i * 0x9E3779B9) & mask, ((key >> 32) + i * 0xBB67AE85) & mask
        c = [q >> 32 ^ c[1] ^ keys[0], q & mask, p >> 32 ^ c[3] ^ keys[1], p & mask]
    return np.stack(c, -1)


# The known answer, with the digits of pi, that Philox's authors published.
PI = 0x299F31D0A4093822, 0x85A308D3243F6A88 - (1 << 64), 0x0370734413198A2E
PI_WORDS = [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def random_batch(dtype):
    seed, offset, name = -(7**20), 3**30, NAMES[np.dtype(dtype)]
    batch = Batch(seed=np.array(seed), sizes=("[P, Q]", np.zeros((7, 33), np.uint8)))
    batch.exact(f"philox({PI[0]}, {PI[1]}, {PI[2]}, iota(length=4))", np.array(PI_WORDS))
    words = philox(seed, offset, np.arange(7 * 33)).ravel()
    wide = np.float64 if dtype == np.float64 else np.float32
    draws = words[::2] << 32 | words[1::2] if wide == np.float64 else words << 32

    def fraction(draws, bits, shift=0):
        whole = (draws[: 7 * 33] >> 64 - bits) + shift
        return (whole.astype(wide) * wide(2.0**-bits)).reshape(7, 33)

    bits = np.finfo(wide).nmant + 1
    rest = f"shape=[P, Q], rng_seed=seed, rng_offset={offset}, dtype={name}"
    uniform = rounded(fraction(draws, bits) * wide(0.25) + wide(3), dtype)
    batch.exact(f"uniform(3, 3.25, {rest})", np.where(uniform == 3.25, dtype(3), uniform))
    radius = np.sqrt(-2 * np.log(precise(fraction(draws[::2], 62 if bits > 24 else 32, 1))))
    normal = radius * np.cos(precise(fraction(draws[1::2], bits) * wide(2 * np.pi))) * 2 + 1
    batch.near(f"normal(1, 2, {rest})", normal, dtype, 64 * np.finfo(wide).eps)
    return batch
