"""8-bit floats, unsigned integers and `bitcast` through the package, beside PyTorch."""

import math

import ml_dtypes
import numpy as np
import pytest
import torch

import fusewire
from fusewire import DataType, FusionDefinition
from fusewire.dtypes import DTYPES, FLOAT8S
from fusewire.programs import lack_of

TORCH = {name: getattr(torch, dtype.common_name) for name, dtype in DTYPES.items()}
SATURATES = not torch.tensor(math.inf).to(torch.float8_e4m3fn).isnan()
ROUNDS_ONCE = torch.tensor(1.0625 + 2**-40, dtype=torch.float64).to(torch.float8_e4m3fn).item() > 1
ONE_ARCHITECTURE = pytest.mark.parametrize("run", ["reference", "own", "sm_89"], indirect=True)


@pytest.fixture(params=["reference", "own", "sm_80", "sm_89"])
def run(request, device):
    """Runs a text on host tensors. The architectures are simulated."""
    where = {"reference": "reference", "own": device}.get(request.param, "sim")
    if where == "sim" and (lack := lack_of("NVRTC")):
        pytest.skip(lack)

    def execute(text, *inputs):
        fusion = fusewire.parse(text, **({"arch": request.param} if where == "sim" else {}))
        inputs = [x.cuda() if where == "cuda" and torch.is_tensor(x) else x for x in inputs]
        return [result.cpu() for result in fusion.execute(inputs, device=where)]

    return execute


def boundaries(name):
    """Each 16-bit pattern, or else the neighbours of every value and tie of both formats."""
    dtype = TORCH[name]
    if dtype.itemsize <= 2:
        bits = torch.arange(256**dtype.itemsize)
        return (
            bits > 127 if name == "bool" else bits.to(TORCH[f"i{8 * dtype.itemsize}"]).view(dtype)
        )
    codes = torch.arange(128, dtype=torch.uint8)
    grids = [codes.view(TORCH[format]).double() for format in FLOAT8S]
    ties = [(grid[1:] + grid[:-1]) / 2 for grid in grids]
    beyond = [464, 480, 496, 61440, 65536, 2.0**24, 2.0**31, 2.0**63, 1e38, 1e300, 1e-40, 1e-300]
    points = torch.cat([*grids, *ties, torch.tensor(beyond, dtype=torch.float64)])
    if dtype.is_floating_point:
        points = torch.cat(
            [points * (1 + step) for step in (0, 2**-23, -(2**-24), 2**-40, -(2**-40))]
        )
        points = torch.cat([points, -points])
        return (points if ROUNDS_ONCE else points.float()).to(dtype)
    whole = points[points < 2.0**62].long()
    whole = torch.cat([whole - 1, whole, whole + 1])
    return torch.cat([whole, -whole]).to(dtype)


def rounded_by_torch(x, name):
    """As the versions that saturate round it."""
    if name == "f8e4m3" and not SATURATES and x.dtype != TORCH[name]:
        x = torch.where(x.float().abs() > 448, x.float().sign() * 448, x.float())
    return x.to(TORCH[name]).view(torch.uint8)


def test_every_dtype_rounds_to_8_bits_as_in_pytorch(run):
    inputs = [boundaries(name) for name in DTYPES]
    pairs = [(source, target) for source in DTYPES for target in FLOAT8S]
    text = f"fusion narrow({', '.join(f'x_{name}: {name}[N_{name}]' for name in DTYPES)}) {{\n"
    text += "".join(f"  {a}_{b} = cast(x_{a}, dtype={b})\n" for a, b in pairs)
    text += f"  return {', '.join(f'{a}_{b}' for a, b in pairs)}\n}}\n"
    for (source, target), result in zip(pairs, run(text, *inputs), strict=True):
        x = inputs[list(DTYPES).index(source)]
        actual, expected = result.view(torch.uint8), rounded_by_torch(x, target)
        if source not in ("f32", "bf16"):  # a GPU's conversion to f32 may drop a NaN's sign
            sign = x.float().isnan().to(torch.uint8) << 7
            actual, expected = actual | sign, expected | sign
        assert torch.equal(actual, expected), (source, target, x[actual != expected][:4])


@pytest.mark.parametrize("step", [1, 3])
def test_every_8_bit_float_widens_exactly_and_comes_back(run, step):
    text = """fusion widen(a: f8e4m3[256], b: f8e5m2[256]) {
      c = cast(a, dtype=f32)
      d = cast(b, dtype=f32)
      e = cast(c, dtype=f8e4m3)
      f = cast(d, dtype=f8e5m2)
      return c, d, e, f
    }"""
    codes = torch.arange(256, dtype=torch.uint8).repeat_interleave(step)
    inputs = [codes.view(TORCH[name])[::step] for name in FLOAT8S]
    for result, x in zip(run(text, *inputs), inputs * 2, strict=True):
        torch.testing.assert_close(result.float(), x.float(), rtol=0, atol=0, equal_nan=True)
        assert torch.equal(
            result.float().signbit() | x.float().isnan(), x.float().signbit() | x.float().isnan()
        )


@ONE_ARCHITECTURE
def test_a_shared_divisor_gives_the_rounded_quotient(run):
    """The floats travel in halves, so that a thread takes eight of them."""
    text = """fusion divide(high: u16[M, 64], low: u16[M, 64], y: f32[M, 1]) {
      bits = bitwise_or(bitwise_left_shift(cast(high, dtype=u32), 16), cast(low, dtype=u32))
      q = bitcast(div(bitcast(bits, dtype=f32), y), dtype=u32)
      a = cast(bitwise_right_shift(q, 16), dtype=u16)
      b = cast(q, dtype=u16)
      return a, b
    }"""
    torch.manual_seed(0)
    scales = [0, 2**-149, 2**-120, 2**-61, 2**-58, 1, 2**56, 2**61, 2**126, math.inf, math.nan]
    pairs = torch.cartesian_prod(torch.tensor(scales), torch.tensor([*scales, -1])).repeat(2, 1)
    x = torch.randn(len(pairs), 64).clamp(-2, 2) * pairs[:, :1]
    y = (1 + torch.rand(len(pairs), 1)) * pairs[:, 1:]
    x[:, 3], x[:, 12], x[::2, 20] = 0.0, -0.0, 1.0
    low, high = (half.contiguous() for half in x.view(torch.uint16).unflatten(1, (64, 2)).unbind(2))
    quotient = torch.stack(run(text, high, low, y)[::-1], 2).view(torch.float32)[..., 0]
    assert_same_bits(quotient, x / y)
    assert "= divide_run(" in fusewire.parse(text).emit("cuda")


@ONE_ARCHITECTURE
@pytest.mark.parametrize("half", ["f16", "bf16"])
def test_the_low_byte_of_a_computed_half(run, half):
    """ptxas 13.0 miscompiles a byte's store that follows a conversion to a single half."""
    text = f"""fusion f(x: f32[3]) {{
      y = cast(bitcast(cast(x, dtype={half}), dtype=u16), dtype=u8)
      return y
    }}"""
    x = torch.tensor([2.496, 661, -0.3])
    assert torch.equal(run(text, x)[0], x.to(TORCH[half]).view(torch.uint8)[::2])
    assert f"cvt.rn.{half}.f32" not in fusewire.parse(text).emit("cuda")


def assert_same_bits(actual, expected):
    whole = {2: torch.int16, 4: torch.int32}[expected.itemsize]
    assert torch.equal(actual.isnan(), expected.isnan())
    assert torch.equal(*(torch.where(x.isnan(), 0, x.view(whole)) for x in (actual, expected)))


def pairs_of_extremes(dtype):
    info = torch.finfo(dtype)
    sizes = [0, info.tiny * info.eps, info.tiny, 1 / 3, 1, 1 + info.eps, info.max, math.inf]
    values = torch.tensor([*sizes, *(-float(x) for x in sizes[1:]), math.nan, -0.0]).to(dtype)
    return [x.repeat(64) for x in torch.cartesian_prod(values, values).unbind(1)]


@ONE_ARCHITECTURE
def test_a_quotient_of_zero_is_exact(run):
    x, y = pairs_of_extremes(torch.float32)
    text = "fusion f(x: f32[N], y: f32[N]) {\nq = div(x, y)\nreturn q\n}"
    assert_same_bits(run(text, x, y)[0], x / y)


@ONE_ARCHITECTURE
@pytest.mark.parametrize("half", ["f16", "bf16"])
def test_halves_computed_in_pairs_round_as_they_would_in_f32(run, half):
    text = f"""fusion f(x: {half}[18496], y: {half}[18496]) {{
      a = add(x, y)
      b = sub(x, y)
      c = mul(x, y)
      d = maximum(x, y)
      e = minimum(x, y)
      return a, b, c, d, e
    }}"""
    x, y = pairs_of_extremes(TORCH[half])
    most, least = torch.maximum(x, y), torch.minimum(x, y)
    zeros = (x == 0) & (y == 0)
    most, least = torch.where(zeros, x + y, most), torch.where(zeros, -(-x - y), least)
    for actual, expected in zip(run(text, x, y), (x + y, x - y, x * y, most, least), strict=True):
        assert_same_bits(actual, expected)
    code = fusewire.parse(text).emit("cuda")
    assert f"compute_{half}_pair<'*'>" in code
    assert f"max.NaN.{half}x2" in code


@pytest.mark.parametrize(("low", "high"), [(0, 9), (0, 10), (-1, 9)])
def test_an_index_needs_no_check_if_it_is_clamped_to_the_axis(low, high):
    fusion = fusewire.parse(f"""fusion f(x: f32[10], i: i32[3]) {{
      y = gather(x, minimum(maximum(i, {low}), {high}), dim=0, wrap=false)
      return y
    }}""")
    arguments = [torch.arange(10.0), torch.tensor([-5, 4, 99], dtype=torch.int32)]
    is_within = (low, high) == (0, 9)
    assert ("in_range" in fusion.emit("cuda")) != is_within
    if is_within:
        assert fusion.execute(arguments)[0].tolist() == [0, 4, 9]
    else:
        with pytest.raises(IndexError):
            fusion.execute(arguments)


@ONE_ARCHITECTURE
def test_moves_keep_the_bits_of_a_nan(run):
    text = """fusion moves(x: u32[4], c: bool[4]) {
      f = bitcast(x, dtype=f32)
      h = bitcast(x, dtype=f16)
      y = bitcast(where(c, f, flip(set(f), dims=[0])), dtype=u32)
      z = bitcast(segment_set(h), dtype=u32)
      return y, z
    }"""
    bits = [0x7F800001, 0xFFFF7C01, 0x7FC12345, 0xFC017D00]
    y, z = run(text, torch.tensor(bits).to(torch.uint32), torch.arange(4) < 1)
    assert (y.tolist(), z.tolist()) == ([bits[0], bits[2], bits[1], bits[0]], bits)


@ONE_ARCHITECTURE
def test_scalars_pass_by_value(run):
    text = """fusion scalars(x: u64[2], a: u64, b: u32, c: u16, d: f8e4m3, e: f8e5m2) {
      y = add(add(x, a), add(cast(b, dtype=u64), cast(c, dtype=u64)))
      z = add(cast(d, dtype=f32), cast(e, dtype=f32))
      return y, z
    }"""
    x = torch.tensor([0, 1]).to(torch.uint64)
    y, z = run(text, x, 2**63, 2**32 - 1, 65535, 1000.0, 0.3)
    assert (y.tolist(), z.item()) == ([2**63 + 2**32 + 65534 + i for i in (0, 1)], 448.3125)


@pytest.mark.parametrize(("dtype", "number"), [("u64", -1), ("u64", 2**64), ("u16", 65536)])
def test_a_scalar_out_of_range_is_refused(dtype, number):
    fusion = fusewire.parse(f"fusion f(x: {dtype}[1], s: {dtype}) {{\n update x = add(x, s)\n}}")
    with pytest.raises(fusewire.InvalidError, match="'s'"):
        fusion.execute([np.zeros(1, DTYPES[dtype].common_name), number])


@pytest.mark.parametrize("where", ["reference", "cpu", "sim"])
def test_a_large_unsigned_index_does_not_count_from_the_end(where):
    if lack := lack_of("NVRTC" if where == "sim" else "LLVM"):
        pytest.skip(lack)
    fusion = fusewire.parse(
        "fusion f(x: f32[4], i: u64[1]) {\n y = gather(x, i, dim=0)\n return y\n}"
    )
    with pytest.raises(fusewire.OutOfRangeError):
        fusion.execute([np.ones(4, "f4"), np.array([2**64 - 1], "u8")], device=where)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("bitcast(x, dtype=bool)", "for bool, use cast"),
        ("bitcast(x, dtype=f64)", "whole elements of the wider dtype"),
        ("bitcast(sum(x), dtype=u8)", "needs an axis"),
        ("add(x, -1)", "-1 does not fit in u32"),
        ("add(x, 9223372036854775808)", "9223372036854775808 does not fit in u32"),
        ("constant(18446744073709551616, dtype=u64)", "does not fit in 64 bits"),
        ("constant(-9223372036854775809, dtype=u64)", "does not fit in 64 bits"),
        ("iota(length=9223372036854775808)", "an integer that does not fit in i64"),
    ],
)
def test_bad_definitions_say_why(call, message):
    with pytest.raises(fusewire.InvalidError, match=message):
        fusewire.parse(f"fusion f(x: u32[3]) {{\n y = {call}\n return y\n}}")


def test_a_call_must_give_bitcast_whole_elements():
    fusion = fusewire.parse("fusion f(x: u8[N]) {\n y = bitcast(x, dtype=u16)\n return y\n}")
    assert fusion.execute([np.array([1, 2], "u1")])[0].tolist() == [0x201]
    with pytest.raises(fusewire.InvalidError, match="whole elements"):
        fusion.execute([np.zeros(3, "u1")])


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, np.uint16, np.uint64]
)
def test_a_definition_takes_and_gives_numpy_arrays(dtype):
    x = np.array([[1, 2, 3], [4, 6, 8]], dtype).T
    kind = DataType(np.dtype(dtype).name)
    with FusionDefinition() as fd:
        t = fd.from_pytorch(x)
        fd.add_output(fd.ops.cast(fd.ops.add(t, t), kind))
    (y,) = fd.execute([x])
    assert y.dtype == dtype
    assert y.astype("f8").tolist() == [[2, 8], [4, 12], [6, 16]]
    fd.validate([x])
    exec(fd.repro_script_for([x]), {})


def test_a_definition_promotes_to_a_dtype_that_holds_both():
    a, b, c = np.array([2**32 - 1], "u4"), np.array([-1], "i1"), np.array([2**63], "u8")
    with FusionDefinition() as fd:
        x, y, z = map(fd.from_pytorch, (a, b, c))
        fd.add_output(fd.ops.mul(x, y))
        fd.add_output(fd.ops.add(z, fd.ops.add(x, fd.define_scalar(DataType.UInt64))))
        with pytest.raises(fusewire.InvalidError, match="no dtype holds both"):
            fd.ops.add(y, z)
    product, total = fd.execute([a, b, c, 2**63 + 1])
    assert (product.tolist(), total.tolist()) == ([1 - 2**32], [2**63])
