"""Known faults of attention kernels, in bf16, on the host's three devices or on a GPU."""

import importlib

import ml_dtypes
import numpy as np
import pytest

import fusewire
from fusewire.programs import lack_of

BF16 = ml_dtypes.bfloat16
QKV = "q: bf16[B, 1, Q, 64], k: bf16[B, 1, K, 64], v: bf16[B, 1, K, 64]"


class Runner:
    def __init__(self, device):
        self.device = device
        self.torch = importlib.import_module("torch") if device == "cuda" else None

    def place(self, x):
        """Floats become bf16."""
        if not self.torch:
            return x.astype(BF16 if x.dtype.kind == "f" else x.dtype)
        tensor = self.torch.tensor(x, device="cuda")
        return tensor.bfloat16() if tensor.is_floating_point() else tensor

    def fetch(self, x):
        return x.double().cpu().numpy() if self.torch else x.astype(float)

    def start(self, fusion, inputs):
        return fusion.execute(inputs, device=self.device)

    def __call__(self, fusion, *inputs):
        return [*map(self.fetch, self.start(fusion, [*map(self.place, inputs)]))]


def pytest_generate_tests(metafunc):
    on_gpu = metafunc.config.getoption("--device") == "cuda"
    metafunc.parametrize("run", ["cuda"] if on_gpu else ["reference", "cpu", "sim"], indirect=True)


@pytest.fixture
def run(request):
    if request.param == "sim" and (lack := lack_of("NVRTC")):
        pytest.skip(lack)
    return Runner(request.param)


def fusion_of(options="", inputs=""):
    call = f"attention(q, k, v{options})"
    return fusewire.parse(f"fusion f({QKV}{inputs}) {{\n  o = {call}\n  return o\n}}")


PLAIN = fusion_of()
CACHED = fusion_of(", causal=bottom_right, key_lengths=n", ", n: i32[B]")


def noise(seed, positions, batch=1):
    return (
        np.random.default_rng(seed)
        .standard_normal((batch, 1, positions, 64))
        .astype(BF16)
        .astype(float)
    )


def lengths(*counts):
    return np.array(counts, np.int32)


def assert_attends(actual, q, k, v):
    weights = np.exp(q @ k.swapaxes(-1, -2) / 8)
    weights /= weights.sum(-1, keepdims=True)
    assert (abs(actual - weights @ v) <= 2**-7 * (weights @ abs(v))).all()


def test_a_row_that_sees_no_key_gives_zeros(run):
    q, k, v = noise(0, 3), noise(1, 200), noise(2, 200)
    keep = np.ones((3, 200), bool)
    keep[0] = keep[1, :199] = False
    masked = fusion_of(", mask=keep", ", keep: bool[Q, K]")
    (y,) = run(masked, q, k, v, keep)
    assert (y[0, 0, 0] == 0).all() and (y[0, 0, 1] == v[0, 0, 199]).all()
    assert_attends(y[:, :, 2:], q[:, :, 2:], k, v)
    assert (run(masked, q, k, v * np.nan, keep)[0][0, 0, 0] == 0).all()


def test_bottom_right_aligns_the_last_query_with_the_last_key(run):
    def means(queries, keys):
        ramp = np.arange(1.0, keys + 1).repeat(64).reshape(1, 1, keys, 64)
        (y,) = run(CACHED, np.zeros((1, 1, queries, 64)), ramp * 0, ramp, lengths(keys))
        assert (y == y[..., :1]).all()
        return y[0, 0, :, 0].tolist()

    assert means(3, 7) == [3, 3.5, 4]
    assert means(4, 2) == [0, 0, 1, 1.5]


def test_a_sequence_does_not_depend_on_its_neighbours(run):
    q, k, v = noise(0, 1, batch=2), noise(1, 2000, batch=2), noise(2, 2000, batch=2)
    others = [2000, 70] * (20 if run.torch else 1)
    first, *later = (run(CACHED, q, k, v, lengths(1500, other))[0] for other in others)
    assert_attends(first[0], q[0], k[0, :, :1500], v[0, :, :1500])
    assert all((y[0] == first[0]).all() for y in later)
    assert_attends(later[0][1], q[1], k[1, :, :70], v[1, :, :70])


@pytest.mark.parametrize("length", [200, 700])
def test_nor_on_the_size_of_the_batch_or_the_cache(run, length):
    q, k, v = noise(0, 1, batch=2), noise(1, 1100, batch=2), noise(2, 1100, batch=2)
    (alone,) = run(CACHED, q[:1], k[:1, :, :length], v[:1, :, :length], lengths(length))
    assert (run(CACHED, q, k, v, lengths(length, 1100))[0][0] == alone[0]).all()


@pytest.mark.parametrize("queries", [2, 20])
def test_huge_scores_pick_one_key(run, queries):
    q, k, v = noise(0, queries) * 2**30, noise(1, 150) * 2**20, noise(2, 150)
    (y,) = run(PLAIN, q, k, v)
    assert (y[0, 0] == v[0, 0, (q[0, 0] @ k[0, 0].T).argmax(1)]).all()


def test_each_launch_reads_the_view_that_it_was_given(run):
    pool, q = noise(0, 512).ravel(), noise(1, 64)
    calls = [(0, 128, 64), (0, 192, 64), (0, 128, 128), (16384, 128, 64)]

    def views(memory):
        return [
            memory[at : at + n * stride].reshape(1, 1, n, stride)[..., :64]
            for at, n, stride in calls
        ]

    placed, rounds = run.place(q), 50 if run.torch else 1
    results = [run.start(PLAIN, [placed, kv, kv]) for kv in views(run.place(pool)) * rounds]
    for (y,), kv in zip(results, views(pool) * rounds, strict=True):
        assert_attends(run.fetch(y), q, kv, kv)


def test_memory_past_the_last_key_is_not_multiplied_by_zero(run):
    q, (k, v) = noise(2, 5), np.full((2, 1, 1, 128, 64), np.nan)
    k[:, :, :77], v[:, :, :77] = live = noise(0, 77), noise(1, 77)
    (y,) = run.start(PLAIN, [run.place(q), run.place(k)[:, :, :77], run.place(v)[:, :, :77]])
    assert_attends(run.fetch(y), q, *live)
    assert_attends(run(CACHED, q[:, :, :1], k, v, lengths(77))[0], q[:, :, :1], *live)


def test_a_nan_score_spoils_just_the_rows_that_see_it(run):
    q, k, v = noise(0, 5), noise(1, 77), noise(2, 77)
    k[0, 0, 75, 9] = q[0, 0, 0, 3] = np.nan
    (y,) = run(CACHED, q, k, v, lengths(77))
    assert np.isnan(y[0, 0]).mean(1).tolist() == [1, 0, 0, 1, 1]


def test_attention_reads_the_rows_that_its_fusion_appends(run):
    step = fusewire.parse(
        """fusion f(q: bf16[B, 1, 1, 64], k: bf16[B, K, 1, 64], v: bf16[B, 1, K, 64], n: i32[B]) {
          at = broadcast_in_dim(n, shape=[B, 1, 1, 64], broadcast_dims=[0])
          keys = scatter(k, at, q, dim=1)
          values = scatter(v, at, neg(q), dim=2)
          next = add(n, 1)
          update k = keys
          update v = values
          update n = next
          update q = attention(q, permute(keys, dims=[0, 2, 1, 3]), values,
                               causal=bottom_right, key_lengths=next)
        }"""
    )
    q, k, v, ends = noise(0, 1, batch=2), noise(1, 90, batch=2), noise(2, 90, batch=2), (64, 5)
    for b, n in enumerate(ends):
        k[b, :, n:] = v[b, :, n:] = np.nan
    inputs = [*map(run.place, (q, k.reshape(2, 90, 1, 64), v, lengths(*ends)))]
    run.start(step, inputs)
    y, keys, values, counts = map(run.fetch, inputs)
    for b, n in enumerate(ends):
        k[b, :, n], v[b, :, n] = q[b, 0], -q[b, 0]
        assert_attends(y[b], q[b], k[b, :, : n + 1], v[b, :, : n + 1])
    np.testing.assert_equal([keys.reshape(k.shape), values, counts], [k, v, [65, 6]])


@pytest.mark.parametrize("queries", [16, 20])
def test_a_mean_of_the_largest_halves_is_finite(run, queries):
    call = "attention(cast(q, dtype=f16), cast(k, dtype=f16), full_v)"
    fusion = fusewire.parse(
        f"""fusion f({QKV}) {{
          full_v = cast(add(mul(cast(v, dtype=f32), 0), 65504), dtype=f16)
          o = cast({call}, dtype=f32)
          return o
        }}"""
    )
    q, (k, v) = np.zeros((1, 1, queries, 64)), np.zeros((2, 1, 1, 100, 64))
    q[..., 0], k[0, 0, 0, 0] = 1 + np.arange(queries) * 3 / 128, 5
    (y,) = run(fusion, q, k, v)
    assert (y <= 65504).all() and (y >= 65440).all()
