"""Standalone reproducers on a GPU."""

import shutil
import subprocess
import sys

import pytest
from command import (
    AWKWARD,
    BITS,
    COUNTER,
    EXAMPLES,
    SHUFFLE,
    STAGES,
    build_cuda,
    fusewire,
    has_device,
)

EXIT_SKIPPED = 77  # for CTest


@pytest.fixture(autouse=True)
def gpu():
    if not has_device("cuda") or not shutil.which("nvcc"):
        pytest.exit("skipped: this machine has no GPU, or no nvcc", EXIT_SKIPPED)


@pytest.mark.parametrize("size", [1, 4096, 1 << 16, 1 << 22])
@pytest.mark.parametrize("words, status", [([], 0), (["--unguarded"], 1)])
def test_the_counter_fails_only_without_its_repair(tmp_path, size, words, status):
    program = build_cuda(tmp_path, COUNTER, "--size", f"N={size}", *words)
    assert subprocess.run([program]).returncode == status


@pytest.mark.parametrize(
    "text", [AWKWARD, SHUFFLE, (EXAMPLES / "batch_norm.fw").read_text(), BITS], ids="abcd"
)
def test_right_kernels_pass_in_both_formats(tmp_path, text):
    assert subprocess.run([build_cuda(tmp_path, "-", text=text), "3"]).returncode == 0
    script = fusewire("repro", "-", "--format", "py", text=text).stdout
    done = subprocess.run([sys.executable, "-"], input=script, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "matches the reference on cuda\n"), done.stderr


@pytest.mark.parametrize("remedy", ["split", "cooperative"])
def test_tables_and_stages_pass(tmp_path, remedy):
    program = build_cuda(tmp_path, "-", "--reduction", remedy, text=STAGES)
    assert subprocess.run([program, "4"]).returncode == 0
