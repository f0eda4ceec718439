"""What NumPy gives for sorts, positions of extremes, and scatters that add."""

import numpy as np
from batch import Batch, Case, is_float, rounded, widened
from pointwise import random_values, special_values


def stable_order(x, axis, descending):
    """NumPy puts NaN last, and takes -0 for +0."""
    if not descending:
        return np.argsort(widened(x), axis, kind="stable")
    backwards = np.argsort(np.flip(widened(x), axis), axis, kind="stable")
    return np.flip(x.shape[axis] - 1 - backwards, axis)


def add_sort(batch, name, axis, descending, k=None, spelled=None):
    x = batch.inputs[name][1]
    order = stable_order(x, axis, descending).take(range(x.shape[axis] if k is None else k), axis)
    flag = str(descending).lower()
    call = f"sort({name}, dim={axis}, descending={flag})"
    if k is not None:
        call = f"topk({name}, k={spelled or k}, dim={axis}, largest={flag})"
    results = np.take_along_axis(x, order, axis), order
    batch.cases += [Case(call, *pair) for pair in zip(batch.bind(call, 2), results, strict=True)]


def scattered_sum(x, index, terms, axis):
    """For terms whose sums are exact in any order."""
    kind = np.float64 if is_float(x.dtype) else x.dtype
    places = list(np.indices(index.shape, sparse=True))
    terms = terms[tuple(places)].astype(kind)
    places[axis] = index
    total = x.astype(kind)
    np.add.at(total, tuple(places), terms)
    return rounded(total, x.dtype)


def sorting_batch(dtype):
    rng = np.random.default_rng(7)
    x = np.concatenate([np.tile(special_values(dtype), 2), random_values(rng, dtype, 180)])
    x = rng.permutation(x[:180]).reshape(3, 60)
    batch = Batch(x=("[P, R]", x))
    add_sort(batch, "x", 1, True)
    add_sort(batch, "x", 1, False, 1)
    batch.exact("argmax(x, dim=1)", stable_order(x, 1, True)[:, 0])
    batch.exact("argmin(x, dim=1, keepdim=true)", stable_order(x, 1, False)[:, :1])
    return batch


def accumulation_batch(dtype):
    """The floats' sums are too long for a half to keep, and the small integers' wrap."""
    rng = np.random.default_rng(8)
    x, rows = (rng.integers(-200, 200, (n, 4)).astype(dtype) for n in (5, 30))
    x[4] = np.array(-0.0).astype(dtype)
    line = rng.choice(np.array([0, 1, 3, -2, -5], np.int8), 30)
    table = rng.integers(0, 4, (30, 3))
    batch = Batch(x=("[P, 4]", x), rows=("[N, 4]", rows), line=("[N]", line), table=table)
    spread = np.broadcast_to(line[:, None], rows.shape)
    batch.exact("index_add(x, line, rows, dim=0)", scattered_sum(x, spread, rows, 0))
    if x.itemsize == 2:  # the two ops do their arithmetic alike
        batch.exact("scatter_add(x, table, rows, dim=0)", scattered_sum(x, table, rows, 0))
    return batch
