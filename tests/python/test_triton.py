"""The simulator gives NumPy's results on PTX that Triton wrote, for Blackwell and for Hopper.

Triton's output is tested on those GPUs, so this checks our reading of the instructions against
another's. docs/simulator-tensor-memory.md explains the findings that are expected here."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

import fusewire

triton = pytest.importorskip("triton")
if not triton.__version__.startswith("3.9."):
    pytest.skip("the expected PTX is that of Triton 3.9", allow_module_level=True)

import triton_kernels as kernels  # noqa: E402
from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import ASTSource  # noqa: E402
from triton.experimental.gluon._runtime import GluonASTSource  # noqa: E402

TYPE_NAMES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32"}
RACE, PROXY_FENCE, SYNC_FENCE = "race", "missing-proxy-fence", "missing-tcgen05-fence"


@pytest.fixture(scope="module", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        patch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
        yield


class Tiles:
    """An array that a kernel takes as a TMA descriptor."""

    def __init__(self, array, rows, columns):
        self.type = f"tensordesc<{TYPE_NAMES[array.dtype.name]}[{rows},{columns}]>"
        row = min(columns, 64)  # Triton cuts a wider tile into slabs of 128 bytes
        boxes = fusewire.TensorMap(array.view(np.uint16), (rows, row), swizzle_bytes=2 * row)
        self.arguments = [boxes, *array.shape, array.shape[1], 1]


class Launch:
    def __init__(self, kernel, arch, inputs, outputs, stages=2, **constants):
        types, aligned, self.arguments = [], {}, []
        for index, given in enumerate([*inputs, *outputs]):
            if isinstance(given, Tiles):
                types.append(given.type)
                self.arguments += given.arguments
            else:
                types.append("*" + TYPE_NAMES[given.dtype.name])
                aligned[index,] = [["tt.divisibility", 16]]
                self.arguments.append(given)
        self.arguments += [0, 0]  # scratch memory, which these kernels do not use
        self.outputs = outputs
        signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
        source = (GluonASTSource if kernel.is_gluon() else ASTSource)(
            kernel, signature, constants, aligned
        )
        options = {"num_warps": 4, "num_stages": stages}
        compiled = triton.compile(source, target=GPUTarget("cuda", arch, 32), options=options)
        self.ptx, self.metadata = compiled.asm["ptx"], compiled.metadata

    def run(self, ptx, blocks, **options):
        for output in self.outputs:
            output.fill(np.nan)
        about = self.metadata
        run = fusewire.simulate(
            ptx, about.name, blocks, 32 * about.num_warps, self.arguments, about.shared, **options
        )
        assert run.completed and not run.truncated, "\n".join(map(str, run.findings))
        return run.findings

    def check(self, expected, kinds, tolerance, blocks=1):
        """The findings are of just these kinds. Those of fences go when the fences are put in."""
        for ptx, wanted, options in [
            (self.ptx, kinds, {}),
            (with_fences(self.ptx), kinds & {RACE}, {"order": "shuffled", "seed": 1}),
        ]:
            findings = self.run(ptx, blocks, **options)
            assert {found.kind for found in findings} == wanted, "\n".join(map(str, findings))
            assert all(stores_one_constant(found) for found in findings if found.kind == RACE)
            for output in self.outputs:
                np.testing.assert_allclose(output, expected, rtol=0, atol=tolerance)


def stores_one_constant(race):
    first, second = race.sites
    return first.ptx_line == second.ptx_line and "%" not in first.instruction


def with_fences(ptx):
    """Adds fences, but no wait and no barrier."""
    for pattern, text in [
        (r"^.*tcgen05\.wait::.*;", r"\g<0> tcgen05.fence::before_thread_sync;"),
        (r"^.*tcgen05\.(ld|st|mma|dealloc)\.", r"tcgen05.fence::after_thread_sync; \g<0>"),
        (r"^\s*bar(rier)?\.sync", r"fence.proxy.async.shared::cta; \g<0>"),
    ]:
        ptx = re.sub(pattern, text, ptx, flags=re.MULTILINE)
    return ptx


def products(ptx):
    """(where A is, M, N, B's major axis) of each tcgen05.mma."""
    found = set()
    for a, register in re.findall(r"tcgen05\.mma\S+ \[.+?\], (.).*?, %\w+, (%\w+),", ptx):
        bits = int(re.search(rf"mov\.b32\s+{register}, (\d+);", ptx)[1])
        shape = (bits >> 24 & 31) * 16, (bits >> 17 & 63) * 8
        found.add(("tmem" if a == "[" else "shared", *shape, "N" if bits >> 16 & 1 else "K"))
    return found


def check_instructions(ptx, arch, expected):
    assert products(ptx) == (expected if arch == 100 else set())
    assert ("wgmma.mma_async" in ptx) == (arch == 90)
    assert ("tcgen05.commit" in ptx) == (arch == 100)


def random_arrays(dtype, *shapes):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape).astype(dtype) for shape in shapes]


def wide(array):
    return array.astype(np.float64)


def kinds_for(arch, specialize=False):
    """What a kernel with TMA descriptors has."""
    if arch == 90:
        return set()
    return {PROXY_FENCE, SYNC_FENCE, RACE} if specialize else {PROXY_FENCE, SYNC_FENCE}


@pytest.mark.parametrize(
    "arch, step, specialize", [(100, 64, False), (100, 16, True), (90, 64, False)]
)
def test_matmul(arch, step, specialize):
    a, b = random_arrays(bfloat16, (256, 320), (320, 128))
    c = np.empty((256, 128), np.float32)
    tiles = [Tiles(a, 128, step), Tiles(b, step, 128)]
    launch = Launch(kernels.matmul, arch, tiles, [c], stages=3, DEPTH=320, SPECIALIZE=specialize)
    check_instructions(launch.ptx, arch, {("shared", 128, 128, "N")})
    assert "cp.async.bulk.tensor" in launch.ptx
    assert ("setmaxnreg" in launch.ptx) == specialize
    launch.check(wide(a) @ wide(b), kinds_for(arch, specialize), 1e-4, blocks=2)


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 1e-4), (np.float16, 0.1)])
def test_matmul_of_64_rows_with_a_transposed(dtype, tolerance):
    at, b = random_arrays(np.float16, (96, 64), (96, 32))
    c = np.empty((64, 32), dtype)
    launch = Launch(
        kernels.pointer_matmul, 100, [at, b], [c], stages=1, ROWS=64, COLUMNS=32, DEPTH=96, STEP=32
    )
    check_instructions(launch.ptx, 100, {("shared", 64, 32, "N")})
    assert "16x32bx2" in launch.ptx and ("pack::16b" in launch.ptx) == (dtype == np.float16)
    launch.check(wide(at).T @ wide(b), {SYNC_FENCE}, tolerance)


@pytest.mark.parametrize(
    "arch, head, dtype", [(100, 64, bfloat16), (100, 128, np.float16), (90, 64, bfloat16)]
)
def test_chained_products(arch, head, dtype):
    # The scores are exact in f32, so that NumPy rounds them as the kernel does.
    q, k, v = (
        np.round(8 * wide(x)).astype(dtype) / dtype(8)
        for x in random_arrays(dtype, *[(128, head)] * 3)
    )
    out = np.empty((128, head), np.float32)
    launch = Launch(kernels.chain, arch, [Tiles(x, 128, head) for x in (q, k, v)], [out])
    check_instructions(launch.ptx, arch, {("shared", 128, 128, "K"), ("tmem", 128, head, "N")})
    assert ("tcgen05.st.sync.aligned.32x32b" in launch.ptx) == (arch == 100)
    scores = (wide(q) @ wide(k).T).astype(dtype)
    launch.check(wide(scores) @ wide(v), kinds_for(arch), 1e-3)


@pytest.mark.parametrize(
    "arch, head, specialize", [(100, 128, False), (100, 64, True), (90, 128, False)]
)
def test_attention(arch, head, specialize):
    q, k, v = random_arrays(bfloat16, (128, head), (320, head), (320, head))
    out, scale = np.empty((128, head), np.float32), np.log2(np.e).item() / head**0.5
    tiles = [Tiles(q, 128, head), Tiles(k, 64, head), Tiles(v, 64, head)]
    launch = Launch(
        kernels.attention, arch, tiles, [out], KEYS=320, SCALE=scale, SPECIALIZE=specialize
    )
    check_instructions(launch.ptx, arch, {("shared", 128, 64, "K"), ("tmem", 128, head, "N")})
    assert ("setmaxnreg" in launch.ptx) == specialize
    terms = np.exp2(wide(q) @ wide(k).T * scale)
    launch.check(terms @ wide(v) / terms.sum(1, keepdims=True), kinds_for(arch, specialize), 3e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("shape", ["16x64b", "16x128b", "16x256b"])
def test_shapes_of_loads_and_stores(shape, dtype):
    (x,) = random_arrays(dtype, (128, 32))
    launch = Launch(
        kernels.change_shapes, 100, [x], [np.empty_like(x), np.empty_like(x)], SHAPE=shape
    )
    for verb, packing in ("ld", ".pack::16b"), ("st", ".unpack::16b"):
        packing = packing if dtype == np.float16 else ""
        assert re.search(
            rf"tcgen05\.{verb}\.sync\.aligned\.{shape}\.x\d+{packing}\.b32", launch.ptx
        )
    launch.check(x, {SYNC_FENCE}, 0)
