"""The kernels for sm_100a: their machine code, and their PTX in the simulator."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from command import fusewire, needs
from problems import BOTTOM, TOP, attention, compile_cubin, kernels_of, planting

pytestmark = needs("sim")
BLACKWELL = "--arch", "sm_100a"
SIMULATE = "run", "-", "--device", "sim", *BLACKWELL, "--check"
SEEDS = 20


def fusion(op, dtype, call="", **shapes):
    inputs = ", ".join(f"{name}: {dtype}{list(shape)}" for name, shape in shapes.items())
    body = f"out = {op}({', '.join(shapes)})\n  return out"
    return f"fusion f({inputs}) {{\n  {body}\n}}\ncall {{\n{call}\n}}\n"


def probe(columns, call=""):
    return fusion("tmem_probe", "f32", call, x=(128, columns))


def matmul(dtype, m, k, n, batch=()):
    return fusion("tmem_matmul", dtype, a=(*batch, m, k), b=(*batch, k, n))


def chain(dtype, m, n, d, width, batch=()):
    shapes = dict(q=(*batch, m, d), k=(*batch, n, d), v=(*batch, n, width))
    return fusion("tmem_chain", dtype, **shapes)


# Each goes round its rings, and has ragged ends.
MAIN = {
    "tmem_probe": probe(320),
    "tmem_matmul": matmul("bf16", 130, 328, 72),
    "tmem_chain": chain("bf16", 128, 400, 128, 64),
    "attention_tmem": attention((1, 1, 150, 128), (1, 1, 400, 128), "bf16", BOTTOM),
}
MORE = [
    ("tmem_probe", probe(3)),
    ("tmem_probe", probe(512, "tensor x = view(pool, offset=1, strides=[1, 129])")),
    ("tmem_matmul", matmul("f16", 1, 1, 1)),
    ("tmem_matmul", matmul("f16", 129, 77, 301, (2,))),
    ("tmem_chain", chain("f16", 130, 129, 64, 128, (2, 2))),
    ("attention_tmem", attention((2, 2, 300, 64), (2, 1, 270, 64), "f16", TOP, lengths=True)),
    ("attention_tmem", attention((1, 1, 257, 64), (1, 1, 129, 64), "bf16", BOTTOM)),
    ("attention_tmem", attention((1, 2, 17, 128), (1, 2, 513, 128), "f16")),
]


def find_nvdisasm():
    triton = Path(pytest.importorskip("triton").__file__).parent
    return shutil.which("nvdisasm") or next(triton.rglob("nvdisasm"))


@pytest.mark.parametrize("kernel", MAIN)
def test_the_machine_code_uses_tensor_memory_and_spills_nothing(tmp_path, kernel):
    cubin = tmp_path / "kernel.cubin"
    log = compile_cubin(MAIN[kernel], "sm_100a", cubin)
    assert "0 bytes stack frame, 0 bytes spill stores" in log and "(C75" not in log, log
    sass = subprocess.run([find_nvdisasm(), "-c", cubin], capture_output=True, text=True).stdout
    wanted = ["UTCATOMSWS", "LDTM"]
    wanted += ["STTM"] * (kernel != "tmem_matmul")
    wanted += ["UTCHMMA gdesc", "UTCBAR", "UTMALDG"] * (kernel != "tmem_probe")
    wanted += ["UTCHMMA tmem"] * (kernel in ("tmem_chain", "attention_tmem"))
    assert [word for word in wanted if word not in sass] == []


@pytest.mark.parametrize("kernel", MAIN)
def test_a_kernel_is_right_and_has_no_finding_under_any_seed(kernel):
    assert kernels_of(MAIN[kernel], *BLACKWELL) == [kernel]
    printed = fusewire(*SIMULATE, "--repeat", 1 + SEEDS, text=MAIN[kernel]).stdout
    assert "matches the reference" in printed and f"{1 + SEEDS} runs gave the same bits" in printed


@pytest.mark.parametrize("kernel, text", MORE, ids=range(len(MORE)))
def test_other_shapes_are_right(kernel, text):
    assert kernel in kernels_of(text, *BLACKWELL)
    assert "matches the reference" in fusewire(*SIMULATE, "--repeat", 2, text=text).stdout


def test_the_schedule_has_the_column_map():
    text = chain("f16", 128, 128, 128, 128)
    listing = fusewire("emit", "-", "--stage", "schedule", *BLACKWELL, text=text).stdout
    assert "320 columns used, 512 allocated" in listing
    assert re.findall(r"columns (\S+): (\w+)", listing) == [
        ("0-127", "scores"),
        ("128-191", "weights"),
        ("192-319", "sums"),
    ]


@pytest.mark.parametrize("columns", [7, 19, 87, 511])
def test_regions_start_at_multiples_of_four(columns):
    listing = fusewire("emit", "-", "--stage", "schedule", *BLACKWELL, text=probe(columns)).stdout
    assert [int(start) % 4 for start in re.findall(r"columns (\d+)-", listing)] == [0, 0, 0]


def test_maps_of_under_128_kib_get_nvidias_workaround_on_blackwell():
    text = attention((1, 1, 511, 128), (1, 1, 512, 128))
    for arch, flags in ("sm_100a", ["true", "false", "false"]), ("sm_90a", ["false"] * 3):
        source = fusewire("repro", "-", "--format", "cu", "--arch", arch, text=text).stdout
        assert re.findall(r"harness::map<.*, (true|false)\)", source) == flags


def test_too_many_columns_are_refused_only_where_they_are_tensor_memory():
    done = fusewire("check", "-", *BLACKWELL, text=probe(513), status=2)
    assert "it needs 513 columns, and there are 512" in done.stderr
    fusewire("check", "-", text=probe(513))


FAULTS = {  # the kernel, the text to replace, what replaces it, and what is reported
    "V read as K-major, and so past its stage": (
        "tmem_chain",
        "0x08110490",
        "0x08100490",
        "race in",
    ),
    "weights unpacked": (
        "tmem_chain",
        "start_store(own(plan.weights), weights);",
        "u32 loose[BLOCK / 2];"
        "for (int i = 0; i < BLOCK / 2; i++) loose[i] = weights[i / 2] >> i % 2 * 16 & 0xffff;"
        "start_store(own(plan.weights), loose);",
        "differs from the reference",
    ),
    "parts that overlap": ("tmem_probe", "{128, 64}", "{112, 64}", "tmem-race"),
    "weights over the scores": (
        "tmem_chain",
        "weights[1] = {{128,",
        "weights[1] = {{64,",
        "tmem-race",
    ),
    "320 columns": ("tmem_probe", "allocation = 512", "allocation = 320", "invalid-allocation"),
    "too few columns": ("tmem_probe", "allocation = 512", "allocation = 256", "tmem-out-of-bounds"),
    "no wait for the stores": (
        "attention_tmem",
        "await_stores();\n        shop.signal",
        "shop.signal",
        "tmem-race",
    ),
    "no wait for the other tile": (
        "attention_tmem",
        "if (tile > 0) shop.await(LOADED + tile - 1, round);",
        "if (tile > 0 && round > 0) shop.await(LOADED, round - 1);",
        "tmem-race",
    ),
    "no fence after a wait": (
        "tmem_matmul",
        "use & 1);\n        fence_after();",
        "use & 1);",
        "missing-tcgen05-fence",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(tmp_path, fault):
    kernel, old, new, report = FAULTS[fault]
    done = fusewire(*SIMULATE, text=MAIN[kernel], status=1, **planting(old, new, tmp_path))
    assert report in done.stdout + done.stderr
