"""Calls on NumPy arrays: their results, what is refused, and what is left behind."""

import ctypes
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from fusions import COUNTER, counter

import fusewire
from fusewire import _native
from fusewire.programs import lack_of

f32 = np.float32
needs_nvrtc = pytest.mark.skipif(bool(lack_of("NVRTC")), reason="this machine has no NVRTC")
DEVICES = [None, "cpu", "reference", pytest.param("sim", marks=needs_nvrtc)]


def arguments(size=5):
    return [np.arange(size, dtype=f32), np.full(size, 2, f32), np.array(3, f32)]


def frozen(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("make", [counter, lambda: fusewire.parse(COUNTER)])
def test_the_counter_fusion(make, device):
    a, b, c = arguments(100_001)
    (out,) = make().execute([frozen(a), b, c], device=device)
    assert type(out) is np.ndarray and out.flags.owndata
    assert c == 4 and (out == a + 8).all()


@pytest.mark.parametrize(
    "position, bad, error, words",
    [
        (0, np.zeros(5), fusewire.InvalidError, "'a' must be f32, but is f64"),
        (0, np.zeros(5, np.complex64), fusewire.InvalidError, "'a' must be f32"),
        (0, np.zeros(5, ">f4"), fusewire.InvalidError, "'a' is not a usable array"),
        (1, np.zeros((5, 1), f32), fusewire.InvalidError, "'b' must have rank 1"),
        (1, np.zeros(6, f32), fusewire.InvalidError, "'b' must have the shape"),
        (1, None, fusewire.InvalidError, "'b' is not a usable array"),
        (2, 3.0, fusewire.InvalidError, "'c' is not a usable array"),
        (2, frozen(np.array(3, f32)), fusewire.AliasError, "'c' cannot be updated"),
    ],
)
def test_a_bad_argument_is_named_and_changes_nothing(position, bad, error, words):
    given = arguments()
    given[position] = bad
    with pytest.raises(error, match=words):
        fusewire.parse(COUNTER).execute(given)
    assert given[2] == 3


def test_a_wrong_count_or_device_is_refused():
    fd, given = fusewire.parse(COUNTER), arguments()
    with pytest.raises(fusewire.InvalidError, match="takes 3 inputs.*'c' is missing"):
        fd.execute(given[:2])
    with pytest.raises(fusewire.InvalidError, match="has 4: they are \\['a', 'b', 'c'"):
        fd.execute([*given, 1])
    with pytest.raises(fusewire.InvalidError, match="'a' is on the CPU, but the call is on GPU 0"):
        fd.execute(given, device="cuda:0")
    with pytest.raises(fusewire.InvalidError, match="unknown device"):
        fd.execute(given, device="tpu")
    with pytest.raises(fusewire.InvalidError, match="a list or a tuple"):
        fd.execute(given[0])
    assert given[2] == 3


def test_sizes_that_differ_are_named_in_a_definition_too():
    a, _, c = arguments()
    with pytest.raises(fusewire.InvalidError, match="T0_0 = 5, T1_0 = 6"):
        counter().execute([a, np.zeros(6, f32), c])
    assert c == 3


def test_a_hazard_is_explained_or_rejected():
    given = arguments(4096)
    (update,) = fusewire.parse(COUNTER).explain(given)["updates"]
    assert (update["target"], update["verdict"], update["repair"]) == ("c", "repaired", "semaphore")
    strict = fusewire.parse(COUNTER, on_hazard="reject")
    assert strict.explain(given)["updates"][0]["witness"]["proved"]
    with pytest.raises(fusewire.AliasError, match="would race"):
        strict.execute(given)
    assert given[2] == 3


@pytest.mark.parametrize("device", DEVICES)
def test_arguments_may_overlap_and_run_backwards(device):
    fd = fusewire.parse("fusion f(x: f32[N], y: f32[N]) {\n update y = mul(x, 10.0)\n}")
    memory = np.arange(1, 11, dtype=f32)
    assert fd.execute([memory[7::-1], memory[2:]], device=device) == []
    assert memory.tolist() == [1, 2, 80, 70, 60, 50, 40, 30, 20, 10]
    with pytest.raises(fusewire.AliasError, match="overlaps itself"):
        fd.execute([memory, np.lib.stride_tricks.as_strided(memory, (10,), (0,))], device=device)


@pytest.mark.parametrize(
    "dtype, kind, good, bad",
    [
        ("bool", np.bool_, np.True_, 2),
        ("u8", np.uint8, 255, -1),
        ("i8", np.int8, -128, 128),
        ("i32", np.int32, np.int64(-7), 1.0),
        ("i64", np.int64, -(2**63), 2**63),
        ("f16", np.float16, 0.1, "1"),
        ("bf16", ml_dtypes.bfloat16, 257, None),
        ("f32", f32, f32(0.1), 1j),
        ("f64", np.float64, np.array(0.1), np.zeros(2)),
    ],
)
def test_scalars_are_converted_or_refused(dtype, kind, good, bad):
    fd = fusewire.parse(f"fusion f(x: {dtype}[2], s: {dtype}) {{\n y = add(x, s)\n return y\n}}")
    (y,) = fd.execute([np.zeros(2, kind), good])
    assert y.dtype == kind and (y == kind(good)).all()
    with pytest.raises(fusewire.InvalidError, match="'s'"):
        fd.execute([np.zeros(2, kind), bad])


@pytest.mark.parametrize("device", DEVICES)
def test_calls_that_differ_in_one_thing_from_the_last(device):
    fd = fusewire.parse(
        "fusion f(x: f32[N], y: f32[N], k: i64, s: f32) {\n update y = mul(x, s)\n"
        " z = slice(x, dim=0, stop=k)\n return z\n}"
    )
    size = 8192
    call = dict(x=0, y=3 * size, step=1, k=8, s=2)
    for change in (
        {},
        dict(s=3),
        dict(k=9),
        dict(x=4),
        dict(x=5),
        dict(step=2),
        dict(y=8),
        dict(step=1),
    ):
        call |= change
        memory = np.arange(5 * size, dtype=f32)
        x, y = memory[call["x"] :: call["step"]][:size], memory[call["y"] :][:size]
        old = x.copy()
        (z,) = fd.execute([x, y, call["k"], call["s"]], device=device)
        assert (y == old * call["s"]).all() and z.tolist() == old[: call["k"]].tolist()


class Legacy:
    """A producer from before DLPack 1.0, of no known library."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return 1, 0


def test_any_producer_of_dlpack_will_do_but_a_legacy_one_is_not_updated():
    a, b, c = arguments()
    fusion = fusewire.parse(COUNTER)
    assert fusion.execute([Legacy(a), Legacy(b), c])[0].tolist() == [*(a + 8)]
    with pytest.raises(fusewire.AliasError, match="read-only"):
        fusion.execute([a, b, Legacy(c)])
    assert c == 4


def test_many_inputs_and_many_threads():
    names = [f"x{i}" for i in range(40)]
    inputs = ", ".join(f"{name}: f32[N]" for name in names)
    fd = fusewire.parse(f"fusion f({inputs}) {{\n y = sum(cat({', '.join(names)}))\n return y\n}}")

    def total(size):
        return fd.execute([np.ones(size, f32)] * 40)[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(200))) == [40 * size for size in range(200)]


def test_overlaps_are_exact_for_any_dtype():
    z = np.zeros((4, 6), np.complex128)
    views = z.real, z.imag, z[:, :3], z[:, 3:], z[:0], np.zeros(3)
    assert _native.find_overlaps(views) == [(0, 2), (0, 3), (1, 2), (1, 3)]


def heap_bytes():
    class Info(ctypes.Structure):
        _fields_ = [(f"field{i}", ctypes.c_size_t) for i in range(10)]

    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Info
    info = mallinfo2()
    return info.field4 + info.field7  # mapped, and in use


@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="malloc is replaced")
def test_100000_calls_leak_nothing():
    fd, given = fusewire.parse(COUNTER, repair="split"), arguments()
    wrong = [given[0], None, given[2]]

    def calls(count):
        for i in range(count):
            fd.execute(given)
            if i % 10 == 0:
                with pytest.raises(fusewire.InvalidError):
                    fd.execute(wrong)
            if i % 200 == 0:
                fusewire.parse(COUNTER + f"# {i}").explain(given)
        gc.collect()
        return heap_bytes(), sys.getallocatedblocks(), sum(map(sys.getrefcount, (*given, fd)))

    before, after = calls(10_000), calls(100_000)
    assert given[2] == 110_003
    assert after[0] - before[0] < 50_000 and after[1] - before[1] < 200 and after[2] == before[2]


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done


def test_importing_loads_no_array_library():
    python(
        "import sys, fusewire\n"
        f"assert fusewire.parse({COUNTER!r}).explain()['kernels'] == 1\n"
        "assert not {'numpy', 'torch', 'cupy', 'jax'} & set(sys.modules)"
    )


def test_without_llvm_the_reference_runs_and_says_so():
    done = python(
        "import fusewire, numpy as np\n"
        "a, c = np.ones(3, 'f4'), np.zeros((), 'f4')\n"
        f"print(fusewire.parse({COUNTER!r}).execute([a, a, c]), c)",
        FUSEWIRE_LLVM_MODULE="/nonexistent",
    )
    assert done.stdout == "[array([2., 2., 2.], dtype=float32)] 1.0\n"
    assert "reference evaluator" in done.stderr


@pytest.mark.parametrize("library", ["", "/nonexistent"])
def test_products_come_from_cblas_or_are_generated(library):
    if not library and lack_of("CBLAS"):
        pytest.skip("this machine has no CBLAS")
    done = python(
        "import fusewire, numpy as np\n"
        "fd = fusewire.parse('fusion f(a: f32[N, N]) {\\n update a = matmul(a, a)\\n}')\n"
        "a = np.arange(9, dtype='f4').reshape(3, 3).T\n"
        "square = a @ a\n"
        "fd.execute([a])\n"
        "assert (a == square).all()\n"
        "print(fd.emit('segments', [a]))",
        FUSEWIRE_CBLAS=library,
    )
    assert ("by CBLAS" in done.stdout) == (not library)


def test_a_parsed_fusion_prints_as_python_that_runs():
    fd, given = fusewire.parse(COUNTER, on_hazard="reject", repair="split"), arguments()
    assert eval(repr(fd)).explain(given)["updates"][0]["verdict"] == "rejected"
    python(fusewire.parse(COUNTER).repro_script_for([given[0][::-1], *given[1:]]))
    assert "tensor b = view(" in fusewire.parse(COUNTER).repro([given[0], given[0], given[2]])


def test_the_choice_of_tensor_memory_reaches_the_library():
    assert "--tmem off" in eval(repr(fusewire.parse(COUNTER, tmem="off"))).repro(arguments())
    for make in (
        lambda: fusewire.parse(COUNTER, tmem=True),
        lambda: fusewire.FusionDefinition(tmem=""),
    ):
        with pytest.raises(fusewire.InvalidError, match="tmem is 'auto', 'on' or 'off'"):
            make()


def test_a_syntax_error_points_at_its_line():
    with pytest.raises(fusewire.InvalidError, match=r"mine.fw:2:\d+.*unknown op 'frob'"):
        fusewire.parse("fusion f(x: f32[]) {\n y = frob(x)\n}", path="mine.fw")


@needs_nvrtc
def test_a_sum_does_not_depend_on_the_calls_before():
    """The two slices overlap in 3 rows and not in 4, so only the first call needs a repair."""
    text = """fusion NAME(x: f32[2, 20000], y: f32[R, 20000]) {
        e = exp(sub(x, max(x, dims=[1], keepdim=true)))
        p = div(e, sum(e, dims=[1], keepdim=true))
        update slice(y, dim=0, start=-2) = add(slice(y, dim=0, stop=2), p)
    }"""
    x = np.random.default_rng(0).standard_normal((2, 20000), f32)
    fresh, used = (fusewire.parse(text.replace("NAME", name), repair="barrier") for name in "ab")
    first, second = np.zeros((2, 4, 20000), f32)
    fresh.execute([x, first], device="sim")
    used.execute([x, np.zeros((3, 20000), f32)], device="sim")
    used.execute([x, second], device="sim")
    assert np.array_equal(first, second)
    assert used.compiled_kernels() > fresh.compiled_kernels()


def test_a_cpu_folds_more_rows_than_a_gpu_has_blocks():
    rows = np.broadcast_to(np.array([3, 7], np.uint8), (2**31 + 5, 2))
    (y,) = fusewire.parse("fusion f(x: u8[N, 2]) {\ny = max(x, dim=1)\nreturn y\n}").execute([rows])
    assert y.shape == (2**31 + 5,) and y.min() == y.max() == 7
