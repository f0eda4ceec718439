"""Each way of sorting and of adding by index, on one device. In the simulator a race fails."""

import os
import subprocess

import numpy as np
import pytest
from batch import Batch, Case, fusewire_run
from sorting import add_sort, scattered_sum, stable_order


def require(batch, device, folder):
    if failures := batch.failures(device, folder):
        pytest.fail("\n".join(failures), pytrace=False)


def command(*arguments, text):
    line = [os.environ["FUSEWIRE_COMMAND"], arguments[0], "-", *arguments[1:]]
    done = subprocess.run(line, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def with_ties(shape, dtype=np.float32):
    x = np.random.default_rng(0).integers(-40, 40, shape).astype(dtype) / 4
    x.flat[3::101] = np.nan
    x.flat[5::7] *= -0.0
    return x


SORTS = {  # the shape, the axis, k, and whether a simulator would take too long
    "pairs": ((300, 2), 1, None, False),
    "one_element": ((5, 1), 1, None, False),
    "outer_axis": ((2, 21, 9), 1, None, False),
    "experts": ((37, 128), 1, 8, False),
    "first": ((3, 50), 1, 1, False),
    "merged": ((2, 8193), 1, None, False),
    "selected": ((2, 3001), 1, 11, False),
    "selected_outer": ((2048, 3), 0, 2, True),
    "whole_block": ((3, 4096), 1, 100, True),
    "most_of_a_row": ((9000,), 0, 5000, True),
    "logits": ((3, 150_000), 1, 50, True),
    "many_of_many": ((1_000_003,), 0, 3000, True),
    "no_rows": ((0, 9), 1, None, False),
    "empty_axis": ((3, 0), 1, None, False),
    "none_taken": ((3, 9), 1, 0, False),
}


@pytest.mark.parametrize("name", SORTS)
def test_sorts_are_stable(device, tmp_path, name):
    shape, axis, k, is_long = SORTS[name]
    if is_long and device == "sim":
        pytest.skip("it takes too long")
    batch = Batch(x=(f"[{', '.join('ABC'[: len(shape)])}]", with_ties(shape)))
    add_sort(batch, "x", axis, k is not None, k)
    require(batch, device, tmp_path)


def test_the_largest_sizes(device, tmp_path):
    if device != "cuda":
        pytest.skip("it takes too long")
    rng = np.random.default_rng(1)
    x, index = rng.standard_normal(10**7), np.minimum(rng.zipf(1.2, 10**7), 999)
    batch = Batch(x=x.astype(np.float32), wide=x, index=index, bins=np.zeros(1000, np.float32))
    add_sort(batch, "x", 0, True)
    add_sort(batch, "wide", 0, False)
    counts = np.bincount(index, minlength=1000).astype(np.float32)
    batch.exact("index_add(bins, index, 1.0, dim=0)", counts)
    require(batch, device, tmp_path)


def test_k_may_be_a_named_size(device, tmp_path):
    batch = Batch(x=("[A, B]", with_ties((4, 30), np.float64)))
    add_sort(batch, "x", 1, False, 9, spelled="2 * A + 1")
    require(batch, device, tmp_path)


def test_positions_count_through_several_axes(device, tmp_path):
    x = with_ties((7, 3, 1100))
    x[:, 1:] = np.nan_to_num(x[:, 1:])
    batch, rows = Batch(x=("[A, B, C]", x)), x.transpose(1, 0, 2).reshape(3, -1)
    batch.exact("argmax(x, dims=[0, 2])", stable_order(rows, 1, True)[:, 0])
    batch.exact("argmin(x, dim=0)", stable_order(x, 0, False)[0])
    batch.exact("argmin(x)", stable_order(x.ravel(), 0, False)[0])
    require(batch, device, tmp_path)


@pytest.mark.parametrize(
    ("statement", "size", "complaint"),
    [
        ("v, i = topk(x, k=5, dim=0)", 4, "topk: the axis is shorter than k"),
        ("v, i = topk(x, k=N - 5, dim=0)", 4, "topk: k is negative"),
        ("i = argmax(x)", 0, "argmax of an empty axis"),
        ("i = argmin(x)", 0, "argmin of an empty axis"),
    ],
)
def test_a_selection_needs_enough_elements(device, statement, size, complaint):
    text = f"fusion f(x: f32[N]) {{\n  {statement}\n  return i\n}}\n"
    done = fusewire_run(device, "--size", f"N={size}", text=text)
    assert done.returncode == 2 and complaint in done.stderr


INDICES = {
    "all_same": lambda rng, size, count: np.full(count, size - 1),
    "skewed": lambda rng, size, count: np.minimum(rng.zipf(1.3, count), size) - 1,
    "any": lambda rng, size, count: rng.integers(-size, size, count),
}


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    ("size", "count", "width", "kind"),
    [(9, 1100, 8, "all_same"), (40, 5000, 1, "skewed"), (700, 70, 3, "any"), (4, 0, 2, "any")],
)
def test_rows_add_up(device, tmp_path, size, count, width, kind, in_place):
    rng = np.random.default_rng(2)
    x, rows = (rng.integers(-99, 99, (n, width)).astype(np.float32) for n in (size, count))
    index = INDICES[kind](rng, size, count)
    total = scattered_sum(x, np.broadcast_to(index[:, None], rows.shape), rows * 2, 0)
    batch = Batch(x=("[D, W]", x), index=("[N]", index), rows=("[N, W]", rows))
    batch.exact("index_add(x, index, mul(rows, 2), dim=0)", total)
    if in_place:
        batch.lines.append(f"update x = {batch.cases[0].name}")
    require(batch, device, tmp_path)
    if in_place:
        assert batch.failure(Case("update x", "x", total), np.load(tmp_path / "x.npy")) is None


@pytest.mark.parametrize("index", [7, -1])
def test_an_index_out_of_range_is_a_fault_and_adds_nothing(device, tmp_path, index):
    text = """fusion f(x: f32[5], i: i64[4]) {
      update x = index_add(x, i, 1.0, dim=0, wrap=false)
    }"""
    np.save(tmp_path / "i.npy", np.array([2, index, 2, 0]))
    done = fusewire_run(device, "--in", f"i={tmp_path}/i.npy", "--check", text=text)
    assert done.returncode == 1 and "differs" not in done.stdout
    assert f"out of range: {index}, for an axis of size 5" in done.stdout + done.stderr


GRADIENT = """fusion gradient(x: bf16[9, W], i: i32[N], rows: bf16[N, W]) {
  update x = index_add(x, i, exp(rows), dim=0)
}"""


def test_sums_have_the_same_bits_in_every_run_and_order(device):
    sizes = ["--size", "N=1500", "--size", "W=16"]
    command(
        "run",
        "--device",
        device,
        "--check",
        "--repeat",
        "100" if device == "cuda" else "2",
        *sizes,
        text=GRADIENT,
    )
    if device == "sim":
        command("race", *sizes, text=GRADIENT)


def test_the_check_allows_for_near_ties_and_no_more(device):
    text = """fusion route(x: f32[40, 24], w: f32[40, 24]) {
      p = exp(x)
      v, i = topk(div(p, sum(p, dim=1, keepdim=true)), k=3, dim=1)
      chosen = exp(gather(w, i, dim=1))
      best = exp(gather(w, argmax(p, dim=1, keepdim=true), dim=1))
      return v, i, chosen, best
    }"""
    command("run", "--device", device, "--check", text=text)


@pytest.mark.parametrize("count", [1, 40])
def test_terms_may_read_what_they_are_added_to(device, count):
    text = """fusion f(x: f32[6, 4], i: i64[N], j: i64[N]) {
      update x = index_add(x, i, index_select(x, j, dim=0), dim=0)
    }"""
    command(
        "run",
        "--device",
        device,
        "--check",
        "--on-hazard",
        "reject",
        "--size",
        f"N={count}",
        text=text,
    )


def test_what_goes_through_memory():
    def plan(text, *flags):
        return command("emit", "--stage", "schedule", "--reduction", "split", *flags, text=text)

    joined = """fusion f(x: f32[99, 512]) {
      i = argmax(sub(x, sum(x, dim=1, keepdim=true)), dim=1)
      return i
    }"""
    assert plan(joined).count("kernel ") == plan(joined).count("read  x") == 1
    fused = "fusion f(x: f32[99, 512]) {\n  v, i = sort(exp(x), dim=1)\n  return v, i\n}"
    assert plan(fused).count("kernel ") == 2
    updated = plan(GRADIENT, "--size", "N=1500", "--size", "W=16")
    assert updated.count(" x[") == 1 and "[N, W]\n" not in updated.partition("kernel ")[0]
    fresh = GRADIENT.replace("update x =", "y =").replace("\n}", "\n  return y\n}")
    assert plan(fresh, "--size", "N=1500", "--size", "W=16").count(" y[") == 1
