"""The hand-written kernels on an H100."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from command import build_cuda, fusewire, has_device
from problems import LONGER, SMALL, VARYING, attention, planting

EXIT_SKIPPED = 77  # for CTest
PROBLEMS = {name: text for name, (_, _, text) in SMALL.items()} | LONGER
CAUSAL = attention((1, 32, 1024, 128), (1, 32, 1024, 128), options="causal=top_left")
MEMCHECK = "compute-sanitizer", "--tool=memcheck", "--padding=4096", "--error-exitcode=9"
needs_memcheck = pytest.mark.skipif(not shutil.which(MEMCHECK[0]), reason=f"no {MEMCHECK[0]}")


def arch_of(name):
    return "sm_90" if name.startswith("portable") else "sm_90a"


@pytest.fixture(autouse=True, scope="module")
def gpu():
    if not has_device("cuda") or "sm_90a" not in fusewire("doctor", status=None).stdout:
        pytest.exit("skipped: this machine has no Hopper GPU", EXIT_SKIPPED)


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_simulator_agrees_within_rounding(tmp_path, name):
    arch = arch_of(name)
    for device in "sim", "cuda":
        (tmp_path / device).mkdir()
        words = "--device", device, "--arch", arch, "--check", "--out-dir", tmp_path / device
        fusewire("run", "-", *words, text=PROBLEMS[name])
    simulated, real = (np.load(tmp_path / device / "out.npy") for device in ("sim", "cuda"))
    last_place = 2.0**-10 if real.dtype == np.float16 else 2.0**-7
    simulated, real = simulated.astype(float), real.astype(float)
    largest = abs(real).max(axis=-1, keepdims=True)
    print(f"{name}: {np.mean(simulated == real):.2%} of the elements are equal")
    assert (abs(simulated - real) <= last_place * largest).all()
    simulated, real = (np.load(tmp_path / device / "lse.npy") for device in ("sim", "cuda"))
    np.testing.assert_allclose(simulated, real, rtol=1e-5, atol=1e-5)


def test_repeat_names_the_heads_and_rows_that_vary(tmp_path):
    words = "run", "-", "--device", "cuda", "--repeat", 5
    assert "5 runs gave the same bits" in fusewire(*words, text=CAUSAL).stdout
    done = fusewire(*words, text=CAUSAL, status=1, **planting(*VARYING, tmp_path))
    assert re.search(r"1 of \d+ heads: 1\n +16 of \d+ rows: 32-47\n", done.stdout), done.stdout


@needs_memcheck
@pytest.mark.parametrize("name", [*PROBLEMS, "causal"])
def test_memcheck_is_clean(name):
    words = "run", "-", "--device", "cuda", "--arch", arch_of(name)
    done = fusewire(*words, text=PROBLEMS.get(name, CAUSAL), under=MEMCHECK)
    assert "ERROR SUMMARY: 0 errors" in done.stdout


@needs_memcheck
def test_memcheck_sees_a_stray_write(tmp_path):
    line = VARYING[0]
    stray = planting(line, line + "*(volatile u32 *)(1ull << 40) = 0;", tmp_path)
    words = "run", "-", "--device", "cuda"
    done = fusewire(*words, text=PROBLEMS["hopper_128"], status=None, under=MEMCHECK, **stray)
    assert re.search(r"Invalid __\w+__ write", done.stdout), done.stdout + done.stderr


@pytest.mark.parametrize("name", ["hopper_128", "decode"])
def test_a_standalone_reproducer_passes(tmp_path, name):
    program = build_cuda(tmp_path, "-", text=PROBLEMS[name])
    assert subprocess.run([program, "4"]).returncode == 0
