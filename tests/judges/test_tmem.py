"""The tensor-memory ops on one device, against NumPy. Each call must pass `run --check` too."""

import numpy as np
import pytest
from batch import DTYPES, Batch, fusewire_run, rounded

EPSILON = np.finfo(np.float32).eps
EXIT_INVALID = 2


def expect_product(batch, call, a, b, moved=0):
    """`moved` is how far each element of `a` may be from what is given."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    batch.near(call, a @ b, np.float32, (16 * EPSILON * abs(a) + moved) @ abs(b) + 1e-300)


def expect_chain(batch, call, q, k, v):
    q, k = q.astype(np.float64), k.astype(np.float64).swapaxes(-1, -2)
    error = 16 * EPSILON * (abs(q) @ abs(k))
    low, middle, high = (rounded(q @ k + e, v.dtype).astype(np.float64) for e in (-error, 0, error))
    expect_product(batch, call, middle, v, high - low)


def product_batch(name, extents, m, n, d, width, named):
    rng = np.random.default_rng(8)
    sizes = {"B": None, "H": None, "M": m, "N": n, "D": d, "W": width}
    sizes.update(zip("BH", extents, strict=False))

    def operand(axes):
        axes = "BH"[: len(extents)] + axes
        x = rounded(rng.standard_normal([sizes[axis] for axis in axes]), DTYPES[name])
        return (f"[{', '.join(axes)}]", x) if named else x

    batch = Batch(q=operand("MD"), k=operand("ND"), v=operand("NW"), p=operand("MN"))
    q, k, v, p = (x for _, x in batch.inputs.values())
    expect_product(batch, "tmem_matmul(p, v)", p, v)
    expect_chain(batch, "tmem_chain(q, k, v)", q, k, v)
    batch.flags = ["--check"]
    return batch


def agree(batch, device, folder):
    failures = batch.failures(device, folder)
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


# Every device takes the first two. Compiling is most of their cost.
PRODUCTS = [("bf16", (2, 3), 19, 37, 64, 24, True), ("f16", (), 5, 128, 128, 1, False)]
EDGES = [
    ("bf16", (0,), 3, 4, 5, 6, True),
    ("f16", (2,), 0, 4, 5, 6, False),
    ("bf16", (), 3, 0, 5, 6, True),
    ("f16", (), 3, 0, 5, 6, False),
    ("f16", (1, 2), 3, 4, 0, 6, True),
    ("bf16", (), 3, 4, 5, 0, False),
    ("bf16", (1,), 1, 1, 1, 1, True),
]


def pytest_generate_tests(metafunc):
    if "sizes" in metafunc.fixturenames:
        simulated = metafunc.config.getoption("--device") == "sim"
        metafunc.parametrize("sizes", PRODUCTS + (EDGES[2:3] if simulated else EDGES), ids=str)


def test_products_agree_with_numpy(device, sizes, tmp_path):
    agree(product_batch(*sizes), device, tmp_path)


def test_the_probe_keeps_every_bit(device, tmp_path):
    bits = np.random.default_rng(9).integers(1 << 32, size=(128, 37), dtype=np.uint32)
    bits[0, :4] = 0x7F800001, 0xFFC12345, 0x80000000, 1  # two NaNs, -0 and a subnormal
    x = bits.view(np.float32)
    batch = Batch(x=("[128, C]", x), one=x[:, :1], none=("[128, E]", x[:, :0]))
    for name, (_, given) in batch.inputs.items():
        batch.exact(f"tmem_probe({name})", given)
    batch.flags = ["--check"]
    agree(batch, device, tmp_path)
    assert np.array_equal(np.load(tmp_path / f"{batch.cases[0].name}.npy").view(np.uint32), bits)


def test_results_may_update_their_operands(device):
    text = """fusion f(x: f32[128, C], a: bf16[C, C]) {
      update x = tmem_probe(flip(x, dims=[0]))
      update a = cast(tmem_chain(a, permute(a, dims=[1, 0]), neg(a)), dtype=bf16)
    }
    """
    done = fusewire_run(device, "--size", "C=24", "--check", text=text)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("types", "call", "message"),
    [
        ("f32[64, 4]", "tmem_probe(a)", "x is f32[64, 4], but must be f32[128, C]"),
        ("f64[128, 4]", "tmem_probe(a)", "x is f64[128, 4], but must be f32[128, C]"),
        ("f32[128]", "tmem_probe(a)", "x is f32[128], but must be f32[128, C]"),
        ("f32[128, 4]", "tmem_probe(a, dim=0)", "does not take 'dim='"),
        ("f32[4, 4]", "tmem_matmul(a, a)", "takes bf16 or f16, not f32"),
        ("f16[4, 4]; bf16[4, 4]", "tmem_matmul(a, b)", "f16 and bf16"),
        ("f16[4]", "tmem_matmul(a, a)", "one rank, from 2 to 4"),
        ("f16[1, 1, 1, 4, 4]", "tmem_matmul(a, a)", "one rank, from 2 to 4"),
        ("f16[2, 4, 4]; f16[4, 4]", "tmem_matmul(a, b)", "one rank, from 2 to 4"),
        ("f16[2, 4, 4]; f16[1, 4, 4]", "tmem_matmul(a, b)", "equal batch extents"),
        ("f16[4, 5]", "tmem_matmul(a, a)", "b is [4, 5], but b needs a row for each column of a"),
        ("f16[4, 4]", "tmem_matmul(a, a, a)", "too many operands"),
        ("f16[4, 4]", "tmem_chain(a, a)", "too few operands"),
        ("f16[4, 4]; f16[4, 5]", "tmem_chain(a, b, a)", "q and k need equally many columns"),
        ("f16[4, 4]; f16[5, 4]", "tmem_chain(a, a, b)", "k and v need equally many rows"),
    ],
)
def test_bad_operands_are_refused(device, types, call, message):
    inputs = ", ".join(f"{name}: {own}" for name, own in zip("ab", types.split("; "), strict=False))
    done = fusewire_run(device, text=f"fusion f({inputs}) {{\n  y = {call}\n  return y\n}}\n")
    assert done.returncode == EXIT_INVALID
    assert message in done.stderr


def test_named_sizes_are_checked_on_the_call(device):
    text = "fusion f(x: f32[R, 4]) {\n  y = tmem_probe(x)\n  return y\n}\n"
    done = fusewire_run(device, "--size", "R=64", text=text)
    assert done.returncode == EXIT_INVALID
    assert "x is f32[R, 4], but must be f32[128, C]" in done.stderr
