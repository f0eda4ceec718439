"""What NumPy gives for the sources, the views and the reductions."""

import numpy as np
from batch import NAMES, Batch, is_float, rounded, widened
from pointwise import maximum, minimum, precise, random_values


def literal(x):
    return str(widened(np.asarray(x)).item()).lower()


def add_sources(batch, dtype, one):
    name = NAMES[np.dtype(dtype)]
    batch.exact(f"constant({literal(one)}, dtype={name})", one)
    batch.exact(
        f"full(shape=[P, 2], fill_value={literal(one)}, dtype={name})", np.full((5, 2), one)
    )
    batch.exact("size(x, dim=-1)", np.int64(7))
    batch.exact("size((2 - R) // 3 + (2 - R) % 4 * max(P, R))", np.int64(-5 // 3 + -5 % 4 * 7))
    if dtype == np.bool_:
        return
    start, step = (-2.5, 0.1) if is_float(dtype) else (100, 3)
    ramp = np.arange(420).astype(widened(one).dtype) * step + start
    batch.exact(
        f"iota(length=R * 60, start={start}, step={step}, dtype={name})", ramp.astype(dtype)
    )


def view_batch(dtype):
    rng = np.random.default_rng(2)
    x = random_values(rng, dtype, 5 * 4 * 7).reshape(5, 4, 7)
    row = random_values(rng, dtype, 7)
    one = np.ones((), dtype)
    picks, table = np.array([3, -1, 0, 3], np.int8), rng.integers(-7, 7, (5, 4, 2))
    batch = Batch(x=("[P, 4, R]", x), row=("[R]", row), picks=picks, table=table)
    copied, paired, scattered = x.copy(), x.copy(), x.copy()
    for at, pick in enumerate(picks):
        copied[:, pick] = x[:, at]
        paired[:, pick, -1] = x[:, at, 0]
    for at in np.ndindex(table.shape):
        scattered[(*at[:2], table[at])] = x[at]
    add_sources(batch, dtype, one)
    wide = np.broadcast_to(row, (5, 7))
    views = {
        "broadcast_in_dim(row, shape=[R, P], broadcast_dims=[0])": wide.T,
        "broadcast(row, is_broadcast_dim=[true, false, true])": row[None, :, None],
        "expand(row, shape=[P, -1])": wide,
        "squeeze(expand(row, shape=[3, -1]), dims=[0], squeeze_expanded=true)": row,
        "squeeze(slice(x, dim=1, start=2, stop=3), dims=[-2])": x[:, 2],
        "where(eq(x, x), row, slice(x, dim=1, stop=1))": np.where(x == x, row, x[:, :1]),
        "permute(x, dims=[2, 0, 1])": x.transpose(2, 0, 1),
        "reshape(permute(x, dims=[2, 0, 1]), shape=[2, -1, P])": x.transpose(2, 0, 1).reshape(
            2, -1, 5
        ),
        "flip(x, dims=[0, -1])": x[::-1, :, ::-1],
        "slice(x, dim=2, start=1, stop=-1, step=2)": x[:, :, 1:-1:2],
        "slice(x, dim=0, start=99, stop=-99, step=-3)": x[99:-99:-3],
        "slice(x, dim=2, start=-2, stop=P - 4, step=-1)": x[:, :, -2:1:-1],
        "slice(x, dim=0, start=3, stop=2)": x[3:2],
        "cat(x, flip(x, dims=[0]), x, dim=1)": np.concatenate([x, x[::-1], x], 1),
        "cat(slice(x, dim=0, stop=0), x)": x,
        "pad(x, pad_widths=[1, 2, 0, 1])": np.pad(x, [(0, 0), (0, 1), (1, 2)]),
        f"pad(row, pad_widths=[-2, P], value={literal(one)})": np.append(row[2:], np.full(5, one)),
        "index_select(x, picks, dim=1)": x[:, picks],
        "index_select(x, table, dim=-1)": x[:, :, table],
        "select(x, -2, dim=0)": x[-2],
        "gather(x, slice(table, dim=0, stop=2), dim=2)": np.take_along_axis(x[:2], table[:2], 2),
        "take_along_axis(slice(x, dim=1, stop=1), table, dim=2)": np.take_along_axis(
            x[:, :1], table, 2
        ),
        "embedding(table, permute(select(x, 0, dim=0), dims=[1, 0]))": x[0].T[table],
        "embedding_fwd(picks, select(x, 1, dim=0))": x[1][picks],
        "index_copy(x, picks, x, dim=1)": copied,
        "index_select(x, 1, picks, dims=[2, 1])": x[:, picks, 1],
        "index_select(x, -1, table, dims=[0, 2])": np.moveaxis(x[-1][:, table], 0, -1),
        "index_select(x, table, dims=[1, 2], flat=true)": x.reshape(len(x), -1)[:, table],
        "index_copy(x, picks, -1, select(x, 0, dim=2), dims=[1, 2])": paired,
        "scatter(x, table, x, dim=2)": scattered,
        "triu(x)": np.triu(x),
        "triu(x, diagonal=-2)": np.triu(x, -2),
    }
    for call, expected in views.items():
        batch.exact(call, expected)
    return batch


def fold(function, x):
    """Along the last axis."""
    result = x[..., 0]
    for i in range(1, x.shape[-1]):
        result = function(result, x[..., i])
    return result


def add_extremes(batch, name, x):
    batch.exact(f"max({name}, dim=1)", fold(maximum, widened(x)).astype(x.dtype))
    least = fold(minimum, widened(x).T).astype(x.dtype)
    batch.exact(f"min({name}, dims=[0], keepdim=true)", least[None])


def integer_reduction_batch(dtype):
    x = random_values(np.random.default_rng(3), dtype, 9 * 301).reshape(9, 301)
    x[0], x[1] = x.min(), x.max()
    batch = Batch(x=("[P, Q]", x))
    add_extremes(batch, "x", x)
    batch.exact("sum(x, dims=[1], dtype=i64)", x.sum(1, np.int64))
    if dtype != np.bool_:
        batch.exact("sum(x)", x.sum(dtype=dtype))
        batch.exact("prod(bitwise_or(x, 1), dim=-1)", (x | 1).prod(-1, dtype))
        batch.exact("sum(slice(x, dim=1, stop=0), dims=[1])", np.zeros(9, dtype))
        batch.exact("prod(slice(x, dim=1, stop=0), dims=[1])", np.ones(9, dtype))
    return batch


def float_reduction_batch(dtype):
    rng = np.random.default_rng(4)
    x = rng.standard_normal((9, 301))
    x[0, 0] = x[1, 150] = x[2, -1] = np.nan
    x[3, 7] = x[4, 7] = np.inf
    x[4, 200] = -np.inf
    x[5], x[5, 99] = -0.0, 0.0
    x[6] = -1 - np.abs(x[6])
    x = rounded(x, dtype)
    eps = np.finfo(widened(x).dtype).eps
    # A sum of squares would lose all of the variance beside this mean.
    mean = {1: 5, 2: 50, 4: 1e4, 8: 1e9}[x.itemsize]
    far = rounded(mean + rng.standard_normal((2, 1200)), dtype)
    factors = rounded(np.exp(rng.standard_normal((3, 40)) / 8), dtype)
    batch = Batch(x=("[P, Q]", x), far=far, factors=factors)
    add_extremes(batch, "x", x)

    x, far, factors = map(precise, (x, far, factors))

    def near(call, true, scale=None):
        batch.near(
            call, true, dtype, 32 * eps * (np.abs(true) if scale is None else scale) + 1e-300
        )

    near("sum(x, dims=[1])", x.sum(1), np.abs(x).sum(1))
    near("mean(x, dims=[0], keepdim=true)", x.mean(0)[None], np.abs(x).mean(0)[None])
    near("mean(far)", far.mean())
    near("prod(factors, dim=1)", factors.prod(1))
    near("var(x, dims=[1])", x.var(1, ddof=1))
    near("var(far, dim=1, correction=0.5)", far.var(1, ddof=0.5), np.sqrt(mean))
    variance, average = batch.bind("var_mean(factors, dims=[1], correction=0)", 2)
    near(f"set({variance})", factors.var(1), factors.std(1))
    near(f"set({average})", factors.mean(1))
    average, squares, count = batch.bind("welford(factors, dims=[1])", 3)
    near(f"set({average})", factors.mean(1))
    near(f"set({squares})", 40 * factors.var(1), 40 * factors.std(1))
    batch.exact(f"set({count})", np.full(3, 40, np.int64))
    unbounded = np.where(np.ptp(factors, 0) == 0, np.nan, np.inf)
    batch.exact("var(factors, dims=[0], correction=4)", rounded(unbounded, dtype))
    for op, value in dict(sum=0, prod=1, mean=np.nan, var=np.nan).items():
        batch.exact(f"{op}(slice(x, dim=1, stop=0), dims=[1])", np.full(9, value, dtype))
    return batch


def reduction_batch(dtype):
    return (float_reduction_batch if is_float(dtype) else integer_reduction_batch)(dtype)
