"""Every op of `fd.ops` against PyTorch."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from fusions import define

from fusewire import DataType, FusionDefinition

UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc erfinv exp exp2 expm1 floor
    frac isfinite isinf isnan isneginf isposinf isreal lgamma log log10 log1p log2 logical_not neg
    real reciprocal relu round rsqrt sigmoid sign signbit sin sinh sqrt tan tanh trunc""".split()
BINARY = """add atan2 div eq fmod ge gt le logical_and logical_or lt maximum minimum mul ne
    nextafter pow remainder sub""".split()
INTEGER = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift gcd".split()

# Of floats x and y, [4, 6], and integers i and j: our op, and PyTorch's.
CASES = {
    **{op: (f"o.{op}(x)", f"torch.{op}(x)") for op in UNARY},
    **{op: (f"o.{op}(x, y)", f"torch.{op}(x, y)") for op in BINARY},
    **{op: (f"o.{op}(i, j)", f"torch.{op}(i, j)") for op in INTEGER},
    "erfcinv": ("o.erfcinv(x)", "torch.erfinv(1 - x.double()).float()"),
    "silu": ("o.silu(x)", "F.silu(x)"),
    "set": ("o.set(x)", "x"),
    "segment_set": ("o.segment_set(x + 1)", "x + 1"),
    "bitwise_not": ("o.bitwise_not(i)", "~i"),
    "logical_right_shift": ("o.logical_right_shift(i, j)", "(i.long() % 2**32 >> j).int()"),
    "mod": ("o.mod(i, j)", "i.fmod(j)"),
    "truediv": ("o.truediv(i, j)", "i / j"),
    "operators": ("(2 - i / j) ** 2 % 5 >= -j", "(2 - (i / j).int()).pow(2) % 5 >= -j"),
    "cast": ("o.cast(x, DataType.BFloat16)", "x.bfloat16()"),
    "where": ("o.where(x > y, x, 2)", "torch.where(x > y, x, 2)"),
    "lerp": ("o.lerp(x, y, 0.7)", "x.lerp(y, 0.7)"),
    "add_alpha": ("o.add_alpha(x, y, 3)", "x + 3 * y"),
    "sub_alpha": ("o.sub_alpha(x, y, 3)", "x - 3 * y"),
    "addcmul": ("o.addcmul(x, y, i, 0.5)", "x + 0.5 * y * i"),
    "clamp": ("o.clamp(x, -0.5, None)", "x.clamp(min=-0.5)"),
    "threshold": ("o.threshold(x, 0.1, 9)", "F.threshold(x, 0.1, 9)"),
    "sum": ("o.sum(i, dims=[0], keepdim=True)", "i.sum(0, keepdim=True)"),
    "prod": ("o.prod(x, dim=1)", "x.prod(1)"),
    "max": ("o.max(x)", "x.max()"),
    "min": ("o.min(x, -1)", "x.amin(-1)"),
    "var": ("o.var(x, [0])", "x.var(0)"),
    "var_mean": ("o.var_mean(x, [1], 0, True)", "torch.var_mean(x, 1, correction=0, keepdim=True)"),
    "welford": ("o.welford(x, [1])", "x.mean(1), 5 * x.var(1), i.new_full([4], 6).long()"),
    "cumsum": ("o.cumsum(i, 1)", "i.cumsum(1).int()"),
    "cumprod": ("o.cumprod(x, dim=0)", "x.cumprod(0)"),
    "cummax": ("o.cummax(x, -1)", "x.cummax(-1).values"),
    "cummin": ("o.cummin(x > y, 0)", "(x > y).cummin(0).values"),
    "broadcast_in_dim": ("o.broadcast_in_dim(x, [-1, 2, 6], [0, 2])", "x[:, None].repeat(1, 2, 1)"),
    "broadcast": ("o.broadcast(x, [False, True, False])", "x[:, None]"),
    "expand": ("o.expand(o.sum(x, 1, True), [-1, 3])", "x.sum(1, True).expand(-1, 3)"),
    "permute": ("o.permute(x, [1, 0])", "x.T"),
    "reshape": ("o.reshape(x, [x.size(1), 2, -1])", "x.reshape(6, 2, 2)"),
    "squeeze": ("o.squeeze(o.sum(x, 0, True), [0])", "x.sum(0)"),
    "slice": ("o.slice(x, [1, 2], [3, 99], manual_normalization=0)", "x[1:3, 2:]"),
    "select": ("o.select(x, o.size(x, 0) - 6, 1)", "x[:, -2]"),
    "cat": ("o.cat([x, y], -1)", "torch.cat([x, y], -1)"),
    "pad": ("o.pad(x, [1, -2, 0, 1], 5.0)", "F.pad(x, [1, -2, 0, 1], value=5)"),
    "triu": ("o.triu(x, -1)", "x.triu(-1)"),
    "stride_order": ("o.stride_order(x, [0, 1])", "x"),
    "full": ("o.full(o.shape(x), 3, DataType.Int32)", "torch.full_like(i, 3)"),
    "iota": ("o.iota(o.at(o.tensor_sizes(x), 0), 5, -2)", "i.new_tensor([5, 3, 1, -1]).long()"),
    "index_select": ("o.index_select(x, o.min(j, 0) % 4, 0)", "x[j.amin(0) % 4]"),
    "gather": ("o.gather(x, j % 6, 1)", "x.gather(1, j.long() % 6)"),
    "take_along_axis": (
        "o.take_along_axis(x, o.max(j, 0, True) % 6, -1)",
        "x.take_along_dim(j.amax(0, True).long() % 6, -1)",
    ),
    "embedding": ("o.embedding(j % 4 - 4, x)", "F.embedding(j % 4, x)"),
    "embedding_fwd": ("o.embedding_fwd(j % 4, x, 1, None, 2.0)", "F.embedding(j % 4, x, 1)"),
    "scatter": ("o.scatter(x, j % 6, 2.0, 1)", "x.scatter(1, j.long() % 6, 2.0)"),
    "index_copy": ("o.index_copy(x, o.iota(4, 3, -1), y, 0)", "y.flip(0)"),
    "index_put_accumulate": (
        "o.index_put_accumulate(x, o.iota(4) % 2, y)",
        "x.index_add(0, j.new_tensor([0, 1, 0, 1]), y)",
    ),
    "argsort": (
        "o.argsort(j % 3, 1, True)",
        "(j % 3).argsort(dim=1, descending=True, stable=True)",
    ),
    "topk": ("o.topk(x, 2, 0, False)[1]", "x.topk(2, 0, False).indices"),
    "matmul": ("o.matmul(x, o.permute(y, [1, 0]))", "x @ y.T"),
    "linear": ("o.linear(x, y, o.sum(y, 1))", "F.linear(x, y, y.sum(1))"),
}
TESTED_APART = set(
    "at size shape tensor_sizes batch_norm uniform normal rand_like randn_like sdpfa_fwd".split()
)


def test_every_op_has_a_case():
    ops = {name for name, _ in inspect.getmembers(FusionDefinition().ops) if name[0] != "_"}
    assert ops - TESTED_APART == CASES.keys() - {"operators"}


def test_values(device):
    torch.manual_seed(0)
    x, y = torch.randn(2, 4, 6, device=device)
    i, j = (torch.randint(low, 9, (4, 6), device=device).int() for low in (-9, 1))
    inputs, owners = dict(x=x, y=y, i=i, j=j), []

    def record(fd, *tensors):
        results = []
        for name, (ours, _) in CASES.items():
            made = eval(ours, globals(), dict(zip(inputs, tensors, strict=True), o=fd.ops))
            results += made if isinstance(made, tuple) else [made]
            owners.extend([name] * (len(results) - len(owners)))
        return tuple(results)

    results = define(record, x, y, i, j).execute([x, y, i, j])
    expected = torch.utils._pytree.tree_leaves(
        [eval(e, globals(), inputs) for _, e in CASES.values()]
    )
    for name, result, right in zip(owners, results, expected, strict=True):
        torch.testing.assert_close(result, right, equal_nan=True, msg=f"{name}: {{}}".format)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_updates_its_statistics(device, training):
    x, *rest = torch.randn(5, 3, 7, device=device), *(torch.rand(4, 3, device=device) + 0.5)
    weight, bias, mean, var = (tensor.clone() for tensor in rest)
    expected = F.batch_norm(x, mean, var, weight, bias, training, 0.2, 1e-3)
    fd = define(lambda fd, *t: fd.ops.batch_norm(*t, 0.2, 1e-3, training), x, *rest)
    torch.testing.assert_close([fd.execute([x, *rest])[0], *rest[2:]], [expected, mean, var])


def test_random_ops_follow_manual_seed(device):
    def draws(fd, x):
        fixed = fd.ops.uniform(-1.0, 1.0, [99], rng_seed=5, rng_offset=0, dtype=DataType.Half)
        return fd.ops.rand_like(x), fd.ops.randn_like(x), fixed

    x = torch.zeros(1000, device=device)
    fd = define(draws, x)
    torch.manual_seed(3)
    first, second = fd.execute([x]), fd.validate([x])
    torch.manual_seed(3)
    assert all(map(torch.equal, fd.execute([x]), first))
    assert [*map(torch.equal, first, second)] == [False, False, True]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    "batch, rows, columns, depth, skip",
    [
        (1, 300, 264, 520, 0),
        (3, 129, 67, 33, 1),
        (2, 1, 40, 4096, 0),
        (2, 40, 1, 1, 3),
        (70_000, 2, 3, 2, 0),
    ],
)
def test_products_of_any_layout(device, dtype, batch, rows, columns, depth, skip):
    def make(*shape):
        return torch.randint(-3, 4, (*shape[:-1], shape[-1] + skip), device=device).to(dtype)[
            ..., skip:
        ]

    with FusionDefinition() as fd:
        kind = DataType(str(dtype).removeprefix("torch."))
        a, b, bias = (fd.define_tensor([-1] * rank, False, kind) for rank in (3, 3, 1))
        fd.add_output(fd.ops.matmul(a, b))
        fd.add_output(fd.ops.linear(a, fd.ops.permute(fd.ops.select(b, 0, 0), [1, 0]), bias))
    bias = make(columns)
    for a in (
        make(batch, rows, depth),
        make(batch, depth, rows).mT,
        make(rows, batch, depth).swapaxes(0, 1),
    ):
        for b in make(batch, depth, columns), make(columns, depth).T.expand(batch, -1, -1):
            product, affine = fd.execute([a, b, bias])
            assert torch.equal(product, (a.double() @ b.double()).to(dtype))
            assert torch.equal(affine, (a.double() @ b[0].double() + bias).to(dtype))
    assert (", by cuBLASLt" if device == "cuda" else ", by CBLAS") in fd.emit(
        "segments", [a, b, bias]
    )
