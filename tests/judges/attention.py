"""What NumPy gives for attention in f64, and calls to try it on."""

import random
from dataclasses import dataclass, fields, replace

import ml_dtypes
import numpy as np
from batch import DTYPES, Batch, rounded

MOST_SCORES = 1 << 21  # in a random call, which the host must work out too


def visible(shape, causal, lengths, mask):
    """Which keys each row sees, and which may affect any row of their sequence."""
    batch, _, queries, keys = shape
    n = np.full(batch, keys) if lengths is None else np.clip(lengths, 0, keys)
    n, i, j = n.reshape(-1, 1, 1, 1), np.arange(queries)[:, None], np.arange(keys)
    live = j < (np.minimum(n, queries) if causal == "top_left" else n)
    seen = live & (j <= {"none": keys, "top_left": i, "bottom_right": i + n - queries}[causal])
    return seen & mask if mask is not None and mask.dtype == bool else seen, live


def attend(q, k, v, causal="none", scale=None, mask=None, lengths=None):
    """The result and the log-sum-exp, each with the error that a kernel in q's dtype may make."""
    rounding = float(ml_dtypes.finfo(q.dtype).eps) / 2 if q.itemsize == 2 else 0
    eps = 2.0**-52 if q.itemsize == 8 else 2.0**-23
    group = q.shape[1] // max(k.shape[1], 1)
    seen, live = visible((*q.shape[:3], k.shape[2]), causal, lengths, mask)
    q = q.astype(np.float64) * (max(q.shape[3], 1) ** -0.5 if scale is None else scale)
    k, v = (np.where(live.swapaxes(2, 3), x.astype(np.float64), 0).repeat(group, 1) for x in (k, v))
    bias = 0 if mask is None or mask.dtype == bool else mask.astype(np.float64)
    scores = np.where(seen, q @ k.swapaxes(2, 3) + bias, -np.inf)
    lse = np.logaddexp.reduce(scores, axis=3, initial=-np.inf)
    p = np.where(scores == -np.inf, 0, np.exp(scores - lse[..., None]))
    sizes = np.where(p > 0, abs(q) @ abs(k).swapaxes(2, 3) + abs(bias), 0)
    drift = 16 * eps * (sizes.max(axis=3, initial=0) + 4)
    result, spread = p @ v, p @ abs(v)
    likely = np.minimum(spread, 3 * np.sqrt(p**2 @ v**2)) + abs(result)
    # Some kernels flush tiny weights, and 0 may have either sign.
    return result, rounding * likely + drift[..., None] * spread + eps**2, lse, drift


def add_attention(batch, names="q, k, v", lse=False, **options):
    """Adds a call on these inputs. The options `mask` and `key_lengths` name inputs too."""
    options = {key: value for key, value in options.items() if value is not None}
    arrays = {name: array for name, (_, array) in batch.inputs.items()}
    q, k, v = (arrays[name] for name in names.split(", "))
    words = [names, *(f"{key}={value}" for key, value in options.items())] + ["lse=true"] * lse
    call = f"attention({', '.join(words)})"
    mask, lengths = (arrays.get(options.pop(key, None)) for key in ("mask", "key_lengths"))
    with np.errstate(invalid="ignore"):
        result, error, sums, drift = attend(q, k, v, mask=mask, lengths=lengths, **options)
    first, *second = batch.bind(call, 1 + lse)
    batch.expect_near(call, first, result, q.dtype, error)
    for name in second:
        batch.expect_near(call, name, sums, np.float64 if q.itemsize == 8 else np.float32, drift)


def strides_of(shape, layout):
    b, h, s, d = (max(extent, 1) for extent in shape)
    return {
        "misaligned": [h * s * d, s * d, d, 1],
        "bshd": [s * h * d, d, h * d, 1],
        "packed": [3 * s * h * d, d, 3 * h * d, 1],
        "padded": [h * s * (d + 3), s * (d + 3), d + 3, 1],
        "transposed": [h * s * d, s * d, 1, s],
        "reversed": [h * s * d, s * d, -d, 1],
    }[layout]


@dataclass(frozen=True)
class Call:
    dtype: str = "bf16"
    batch: int = 2
    key_heads: int = 2
    group: int = 1
    queries: int = 5
    keys: int = 9
    depth: int = 64
    width: int | None = None  # of the values, if it is not the depth
    causal: str | None = None
    scale: float | None = None
    lengths: str | None = None  # their dtype
    mask: str | None = None  # its dtype, or "same"
    mask_axes: str = "BHQK"
    layout: str | None = None
    named: str = "BQK"  # the sizes that the fusion leaves open; G is for the key heads
    lse: bool = False

    def __str__(self):
        changed = (f.name for f in fields(self) if getattr(self, f.name) != f.default)
        return ",".join(f"{name}={getattr(self, name)}" for name in changed)

    def make_batch(self):
        rng, dtype = np.random.default_rng(3), DTYPES[self.dtype]
        sizes = dict(B=self.batch, H=self.key_heads * self.group, G=self.key_heads, D=self.depth)
        sizes |= dict(Q=self.queries, K=self.keys, V=self.depth, I=1)
        if self.width is not None:
            sizes["V"] = self.width

        def tensor(axes, kind):
            extents = ", ".join(a if a in self.named else str(sizes[a]) for a in axes)
            return f"[{extents}]", rounded(rng.standard_normal([sizes[a] for a in axes]), kind)

        inputs = dict(q=tensor("BHQD", dtype), k=tensor("BGKD", dtype), v=tensor("BGKV", dtype))
        lengths = None
        if self.lengths:
            inputs["n"] = declared, lengths = tensor("B", DTYPES[self.lengths])
            ends = [rng.integers(self.keys + 1), self.keys + 7, -2, self.keys - 1, 1]
            lengths[:] = np.resize(ends, self.batch)
        if self.mask:
            declared, mask = tensor(self.mask_axes, DTYPES.get(self.mask, dtype))
            hidden = rng.random(mask.shape) < 0.3
            if "Q" in self.mask_axes:
                hidden[..., 1:2, :] = True
            mask[...] = ~hidden if self.mask == "bool" else np.where(hidden, -np.inf, mask)
            inputs["m"] = declared, mask
        _, live = visible([sizes[a] for a in "BHQK"], self.causal or "none", lengths, None)
        for name, rubbish in ("k", np.inf), ("v", np.nan):
            np.copyto(inputs[name][1], dtype(rubbish), where=~live.swapaxes(2, 3))

        batch = Batch(**inputs)
        batch.flags = ["--check"]
        for name in "qkv" if self.layout else "":
            strides = strides_of(inputs[name][1].shape, self.layout)
            offset = ", offset=1" if self.layout == "misaligned" else ""
            batch.call.append(f"tensor {name} = view({name}s{offset}, strides={strides})")
        names = dict(mask=self.mask and "m", key_lengths=self.lengths and "n")
        add_attention(batch, lse=self.lse, causal=self.causal, scale=self.scale, **names)
        return batch


def random_call(seed, positions):
    pick = random.Random(seed).choice
    call = Call(
        dtype=pick(["bf16", "bf16", "f16", "f16", "f32", "f64"]),
        batch=pick([1, 2, 3, 5]),
        key_heads=pick([1, 2, 3]),
        group=pick([1, 1, 2, 4, 7]),
        queries=pick([1, 1, 3, *positions]),
        keys=pick([1, *positions]),
        depth=pick([64, 64, 64, 128, 128, 128, 256, 256, 1, 7, 40, 80, 96, 129]),
        width=pick([None] * 7 + [5, 64, 128]),
        causal=pick([None, "top_left", "bottom_right"]),
        scale=pick([None] * 5 + [0.3, -0.125, 0]),
        lengths=pick([None, None, "i32", "i64"]),
        mask=pick([None] * 6 + ["bool", "bool", "same", "f32"]),
        mask_axes=pick(["BHQK", "BIQK", "QK", "BIIK", "HIK", "QI"]),
        layout=pick(
            [None] * 4
            + ["bshd", "bshd", "packed", "misaligned", "padded", "transposed", "reversed"]
        ),
        named=pick(["", "BQK", "BQK", "BHGQK", "BHGQKDV"]),
        lse=pick([False, True]),
    )
    for size in "batch", "key_heads", "group":
        if call.batch * call.key_heads * call.group * call.queries * call.keys > MOST_SCORES:
            call = replace(call, **{size: min(getattr(call, size), 1 + (size == "group"))})
    return call
