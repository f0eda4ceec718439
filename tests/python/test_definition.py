"""FusionDefinition's conventions, in both spellings. test_ops.py has the ops' values."""

import subprocess
import sys

import numpy as np
import pytest
from fusions import ROOT, counter, define

import fusewire
from fusewire import DataType, FusionDefinition
from fusewire.nvfuser import compute_tensor_descriptor

f32 = np.float32


def ramp(*shape, dtype=f32):
    return np.arange(1, np.prod(shape, dtype=int) + 1).astype(dtype).reshape(shape)


def test_only_the_last_store_lands_and_it_is_returned_as_the_input():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1])
        first = x * x
        second = first + 1
        fd.add_output(first, x)
        fd.add_output(second, alias_input=x)
        for result in first, second, fd.ops.neg(x):
            fd.add_output(result)
    memory = ramp(8)
    given = memory[::2]
    one, two, three = fd.execute([given])
    assert one.tolist() == [1, 9, 25, 49] and three.tolist() == [-1, -3, -5, -7]
    assert two is given and memory.tolist() == [2, 2, 10, 4, 26, 6, 50, 8]


def test_results_take_the_stride_order_asked_for():
    x = ramp(2, 3, 4, 5)
    with FusionDefinition() as fd:
        given = fd.from_pytorch(x)
        fd.add_output(given, [3, 0, 2, 1])
        fd.add_output(fd.ops.stride_order(fd.ops.sum(given, [0]), [0, 2, 1]))
    same, total = fd.execute([x])
    assert (same == x).all() and same.strides == (240, 4, 60, 12)
    assert (total == x.sum(0)).all() and total.strides == (4, 60, 12)


@pytest.mark.parametrize(
    "sizes, strides, contiguity, order",
    [
        ([2, 3, 4, 5], [60, 1, 15, 3], [True] * 4, [3, 0, 2, 1]),
        ([4, 5], [16, 2], [False, False], [1, 0]),
        ([3, 1, 4], [4, 4, 1], [True, None, True], [2, 1, 0]),
        ([2, 7, 3], [1, 0, 2], [True, None, True], [0, 1, 2]),
        ([], [], [], []),
    ],
)
def test_tensor_descriptors(sizes, strides, contiguity, order):
    assert compute_tensor_descriptor(sizes, strides) == (contiguity, order)


@pytest.mark.parametrize(
    "make, dtype",
    [
        (lambda o, t: o.mul(t("Half"), t("Half")), "Float"),
        (lambda o, t: o.neg(t("BFloat16")), "Float"),
        (lambda o, t: o.abs(t("Half")), "Half"),
        (lambda o, t: o.add(t("Float"), 1.5), "Float"),
        (lambda o, t: o.add(t("Int32"), 1.5), "Double"),
        (lambda o, t: o.add(t("Int32"), 1), "Int32"),
        (lambda o, t: o.add(t("Bool"), 1), "Int"),
        (lambda o, t: o.add(t("Float"), t("Double", [])), "Float"),
        (lambda o, t: o.add(t("Int"), t("Float", [])), "Float"),
        (lambda o, t: o.where(t("Bool"), t("Half"), 0.0), "Half"),
        (lambda o, t: o.where(t("Bool"), t("Half"), t("BFloat16")), "Float"),
        (lambda o, t: o.exp(t("Int")), "Float"),
        (lambda o, t: o.truediv(t("Int"), t("Bool")), "Float"),
        (lambda o, t: o.div(t("Int32"), t("Int")), "Int"),
        (lambda o, t: o.lt(t("Half"), 1), "Bool"),
        (lambda o, t: o.sum(t("Bool")), "Int"),
        (lambda o, t: o.sum(t("Half"), dim=0), "Half"),
        (lambda o, t: o.prod(t("Int32"), [0], False, DataType.Double), "Double"),
        (lambda o, t: o.clamp(t("Half"), 0, 1.0), "Half"),
    ],
)
def test_promotion(make, dtype):
    with FusionDefinition() as fd:
        result = make(
            fd.ops, lambda name, shape=(-1,): fd.define_tensor(shape, True, DataType[name])
        )
    assert result.dtype() is DataType[dtype]


def test_scalars_and_vectors_serve_as_sizes():
    with FusionDefinition() as fd:
        x, shape = fd.define_tensor([-1, -1]), fd.define_vector(2)
        start = fd.define_scalar(DataType.Int)
        fd.add_output(fd.ops.reshape(x, shape))
        fd.add_output(fd.ops.slice(x, [0, start], [x.size(0) / 2, x.size(-1) - 1]))
        fd.add_output(fd.ops.full(fd.define_vector([fd.ops.at(shape, 0), 2]), start, DataType.Int))
    x = ramp(4, 6)
    for shape, start in ([3, 8], 1), ((2, -1), -3):
        reshaped, part, filled = fd.execute([x, shape, start])
        assert (reshaped == x.reshape(shape)).all() and (part == x[:2, start:5]).all()
        assert filled.tolist() == [[start] * 2] * shape[0]


def test_an_extent_that_is_computed_to_be_1_broadcasts():
    with FusionDefinition() as fd:
        x, row, shape = fd.define_tensor([-1, -1]), fd.define_tensor([-1]), fd.define_vector(2)
        for _ in range(8):
            row = fd.ops.reshape(-fd.ops.reshape(row, shape), [-1, x.size(1)])
        fd.add_output(x + row, x)
    for rows in 3, 1, 3, 5:
        x = ramp(rows, 4)
        fd.validate([x, ramp(4), [-1, 2]])
        assert (x == ramp(rows, 4) + ramp(4)).all() and fd.explain([x, ramp(4), 1, 4])["updates"]
    with pytest.raises(fusewire.InvalidError, match="T1_0 = 8"):
        fd.execute([x, ramp(8), [2, 4]])
    with pytest.raises(fusewire.InvalidError, match="T1_0 = 1"):
        counter().execute([ramp(4), ramp(1), ramp()])


def test_values_can_be_found_in_lists():
    with FusionDefinition() as fd:
        a, b = fd.define_tensor([2]), fd.define_tensor([2])
        assert a not in [b, None] and [a, b].index(b) == 1
        fd.add_output(a == b)
    assert a != b and fd.execute([ramp(2), np.ones(2, f32)])[0].tolist() == [True, False]


def test_a_fusion_with_no_arrays_runs_on_the_device_named():
    with FusionDefinition() as fd:
        length, step = fd.define_scalar(None, dtype=DataType.Int), fd.define_scalar()
        fd.add_output(fd.ops.iota(length, 1.0, step, DataType.Double))
    assert fd.execute([3, 0.5], device="cpu")[0].tolist() == [1, 1.5, 2]


def test_retired_keywords_and_a_subclass_with_a_definition():
    class Old(FusionDefinition):
        def definition(self):
            x = self.define_tensor(sizes=[2, 6], strides=[6, 1], static_sizes=True)
            y = self.ops.reshape(x, original_shape=[2, 6], new_shape=[3, 4])
            y = self.ops.sum(y, axes=[1], keep_dim=True)
            y = self.ops.squeeze(y, original_shape=[3, 1], dims=[1])
            y = self.ops.broadcast_in_dim(y, output_shape=[2, 3], broadcast_dims=[1])
            self.add_output(self.ops.max(y, axis=0))

    options = dict(device=None, save_repro_inputs=False, _enable_options=[], _disable_options=[])
    assert Old(7).execute([ramp(2, 6)], **options)[0].tolist() == [10, 26, 42]


@pytest.mark.parametrize("op", "sdpfa_bwd imag scaled_mm".split())
def test_an_unsupported_op_is_named_when_it_is_recorded(op):
    with FusionDefinition() as fd, pytest.raises(fusewire.UnsupportedError, match=op):
        getattr(fd.ops, op)(fd.define_tensor([4]), 0)


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda fd, x: fd.ops.cast(x, DataType.ComplexFloat), "cast.*ComplexFloat"),
        (lambda fd, x: fd.define_tensor([1], True, DataType.Float8_e8m0fnu), "Float8_e8m0fnu"),
        (lambda fd, x: fd.define_tensor([1], is_cpu=True), "rank 0"),
        (lambda fd, x: fd.define_tensor([1], [True, True]), "contiguity"),
        (lambda fd, x: fd.ops.add(x, 1j), "add.*Complex"),
        (lambda fd, x: fd.ops.add(x, "x"), "add: expected a tensor"),
        (lambda fd, x: fd.ops.add(x), "add: missing"),
        (lambda fd, x: fd.ops.sum(x, []), "sum: .*empty"),
        (lambda fd, x: fd.ops.max(x, [0], False, DataType.Float), "max: it takes no dtype"),
        (lambda fd, x: fd.ops.slice(x, [-1, 0], [2, 2]), "0 <= start"),
        (lambda fd, x: fd.ops.slice(x, [0, 0], [2, 2], [1, 2]), "strides must be 1"),
        (lambda fd, x: fd.ops.slice(x, [0], [2]), "each of 2 axes"),
        (lambda fd, x: fd.ops.squeeze(x, [0]), "extent 1"),
        (lambda fd, x: fd.ops.where(x, x, x), "must be bool"),
        (lambda fd, x: fd.ops.reshape(x, ["12], z=[1"]), "constant integer"),
        (lambda fd, x: fd.ops.var_mean(fd.ops.cast(x, DataType.Half), [0]), "half"),
        (lambda fd, x: fd.ops.uniform(0.0, 1.0, [2], rng_seed=1), "together"),
        (lambda fd, x: fd.add_output(x.size(0)), "expected a tensor"),
        (lambda fd, x: fd.add_output(x, x + 1), "not an input"),
        (lambda fd, x: fd.add_output(fd.ops.permute(x, [1, 0]), x), "shape"),
        (lambda fd, x: fd.ops.neg(counter()._outputs[0][0]), "another definition"),
    ],
)
def test_a_bad_call_is_refused_and_the_definition_goes_on(make, words):
    with FusionDefinition() as fd:
        x = fd.define_tensor([3, 4])
        with pytest.raises(fusewire.InvalidError, match=words):
            make(fd, x)
        fd.add_output(-x)
    assert fd.execute([ramp(3, 4)])[0][2, 3] == -12


def test_calls_outside_the_with_block_are_refused():
    with pytest.raises(fusewire.InvalidError, match="inside `with"):
        counter().define_scalar()
    with pytest.raises(fusewire.InvalidError, match="not finished"):
        FusionDefinition().execute([])


def awkward(fd, x):
    variance, mean = fd.ops.var_mean(x, dims=[1], correction=0)
    rows = fd.ops.at(x.shape(), 0)
    padded = fd.ops.pad(fd.ops.cat([variance, mean]), [1, rows], float("-inf"))
    return fd.ops.cast(padded, DataType.Half), fd.ops.full([], np.float32(2), DataType.Float)


def test_repr_defines_the_same_fusion():
    fd, scope = define(awkward, ramp(3, 4)), dict(vars(fusewire))
    exec(repr(fd), scope)
    with FusionDefinition() as again:
        scope["nvfuser_fusion"](again)
    assert repr(again) == repr(fd) and again.fusion_ir() == fd.fusion_ir()
    assert "def nvfuser_fusion_id3(fd" in repr(FusionDefinition(3))
    assert "__global__" in fd.fec.get_cuda_kernel([ramp(3, 4)])


def test_the_last_repro_script_runs_with_the_same_strides():
    fd, x = define(awkward, ramp(3, 4)), ramp(8, 3)[::-2].T
    with pytest.raises(fusewire.InvalidError, match="save_repro_inputs"):
        fd.last_repro_script()
    fd.execute([x], save_repro_inputs=True)
    scope = {}
    exec(fd.last_repro_script(), scope)
    assert (scope["inputs"][0].shape, scope["inputs"][0].strides) == (x.shape, x.strides)


def test_validate_compares_with_a_reference():
    fd, given = counter(), [ramp(9), ramp(9), np.array(1, f32)]
    assert fd.validate(given)[0][8] == 27 and given[2] == 2
    fd.validate(given, [4 * ramp(9)])
    wrong = 5 * ramp(9)
    wrong[7] += 0.01
    with pytest.raises(fusewire.FindingError, match=r"1 wrong elements: \[7\] is 40.0"):
        fd.validate(given, [wrong])
    with pytest.raises(fusewire.FindingError, match=r"its reference is f64\[9\]"):
        fd.validate(given, [np.zeros(9)])


def test_validate_is_not_blinded_by_a_huge_element_or_a_slip():
    x = np.ones(100, f32)
    x[::2] = np.finfo(f32).min
    fd = define(lambda fd, x: x * 1, x)
    with pytest.raises(fusewire.FindingError, match="50 wrong"):
        fd.validate([x], [np.where(x > 0, f32(1.01), x)])
    with pytest.raises(fusewire.InvalidError, match="no option 'reference_output'"):
        fd.validate([x], reference_output=[x])
    halves = "fusion f(a: f32[4], b: f32[4]) {\n update slice(a, dim=0, stop=2) = 5\n"
    fusewire.parse(halves + " update slice(b, dim=0, start=2) = 6\n}").validate([x[:4], x[:4]])
    assert x[:4].tolist() == [5, 5, 6, 6]


def test_random_ops_follow_numpys_seed_and_differ_from_each_other():
    def draws(fd, x):
        return fd.ops.rand_like(x), fd.ops.rand_like(x), fd.ops.normal(3.0, 2.0, x.shape())

    x = np.zeros((301, 333), f32)
    fd = define(draws, x)
    assert fd.explain([x])["kernels"] == 1
    np.random.seed(1)
    (first, second, normal), (later, _, _) = fd.execute([x]), fd.validate([x])
    np.random.seed(1)
    assert (fd.execute([x])[0] == first).all()
    correlations = np.corrcoef([a.ravel() for a in (first, second, later, np.roll(first, 1))])
    assert abs(correlations - np.eye(4)).max() < 0.015
    assert abs(np.histogram(first, 10, (0, 1))[0] / first.size - 0.1).max() < 0.005
    assert abs(normal.mean() - 3) < 0.03 and abs(normal.std() - 2) < 0.03


@pytest.mark.parametrize("module", ["nvfuser", "nvfuser_direct"])
def test_a_script_for_nvfuser_runs_unchanged(module, tmp_path):
    script = (ROOT / "examples/counter_nvfuser.py").read_text().replace("nvfuser_direct", module)
    imports = (
        f"from {module} import ParallelType, compute_tensor_descriptor, multidevice, version\n"
        f"from {module}.pytorch_utils import python_scalar_to_nvfuser_dtype\n"
        "assert version() >= '0.2.4'\n"
    )
    (tmp_path / "script.py").write_text(imports + script)
    command = [sys.executable, "-m", "fusewire.nvfuser", tmp_path / "script.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "c = 1.0, out = [11.0, 22.0, 33.0]\nc = 2.0, out = [21.0, 42.0, 63.0]\n"
    assert subprocess.run([*command[:3], tmp_path / "absent.py"]).returncode == 2
