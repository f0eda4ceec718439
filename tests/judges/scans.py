"""Scans, against NumPy's accumulate."""

import numpy as np
from batch import Batch, is_float, rounded, widened
from pointwise import maximum, minimum, precise, random_values


def add_extremes(batch, x):
    for op, pick, dim in ("cummax", maximum, 1), ("cummin", minimum, 0):
        running = np.moveaxis(widened(x), dim, 0).copy()
        for i in range(1, len(running)):
            running[i] = pick(running[i - 1], running[i])
        batch.exact(f"{op}(x, dim={dim})", np.moveaxis(running, 0, dim).astype(x.dtype))
    batch.exact("cummax(slice(x, dim=1, stop=0), dim=1)", x[:, :0])


def integer_scan_batch(dtype):
    x = random_values(np.random.default_rng(5), dtype, 9 * 301).reshape(9, 301)
    x[0], x[1] = x.min(), x.max()
    batch = Batch(x=("[P, Q]", x))
    add_extremes(batch, x)
    batch.exact("cumsum(x, dim=-1, dtype=i64)", x.cumsum(1, np.int64))
    if dtype != np.bool_:
        batch.exact("cumsum(x, dim=0)", x.cumsum(0, dtype))
        batch.exact("cumprod(bitwise_or(x, 1), dim=1)", (x | 1).cumprod(1, dtype))
    return batch


def float_scan_batch(dtype):
    rng = np.random.default_rng(6)
    x = rng.standard_normal((9, 301))
    x[0, 0] = x[1, 150] = x[2, -1] = np.nan
    x[3, 7] = x[3, 9] = x[4, 7] = np.inf
    x[4, 200] = x[6, :40] = -np.inf
    x[5], x[5, 99] = -0.0, 0.0
    x[7] *= 1000  # whose exp overflows
    x = rounded(x, dtype)
    factors = rounded(np.exp(rng.standard_normal((40, 3)) / 8), dtype)
    batch = Batch(x=("[P, Q]", x), factors=factors)
    add_extremes(batch, x)

    error = 8 * np.finfo(widened(x).dtype).eps
    x, factors = precise(x), precise(factors)
    batch.near("cumsum(x, dim=1)", x.cumsum(1), dtype, error * np.abs(x).cumsum(1))
    batch.near("cumprod(factors, dim=0)", factors.cumprod(0), dtype, error * factors.cumprod(0))
    logs = np.logaddexp.accumulate(x, 1)
    batch.near("logcumsumexp(x, dim=1)", logs, dtype, error * (1 + np.abs(logs)))
    return batch


def scan_batch(dtype):
    return (float_scan_batch if is_float(dtype) else integer_scan_batch)(dtype)
