"""The gate on tensor memory as the command shows it, mostly on the GPUs of the fake driver."""

import os

import pytest
from command import COMMAND, fusewire, needs
from problems import planting

ATTENTION = "fusion f(q: bf16[1, 1, 128, 64]) {\n  o = attention(q, q, q)\n  return o\n}\n"
FAKE_DRIVER = COMMAND.with_name("fake_driver")
NO_RECORD = "there is no record that `fusewire doctor` has passed"


@pytest.fixture
def machine(tmp_path):
    """The environment of a machine with one B200, or with these GPUs."""
    if not FAKE_DRIVER.exists():
        pytest.skip("this build has no CUDA back end")
    path = os.pathsep.join(filter(None, [str(FAKE_DRIVER), os.environ.get("LD_LIBRARY_PATH")]))
    return lambda gpus="B": dict(LD_LIBRARY_PATH=path, FAKE_GPUS=gpus, FUSEWIRE_CACHE_DIR=tmp_path)


def test_bad_choices_are_refused():
    done = fusewire("check", "-", "--tmem", "yes", text=ATTENTION, status=2)
    assert "--tmem takes auto, on or off, not 'yes'" in done.stderr
    for words in (["check", "-"], ["doctor"]):
        done = fusewire(*words, text=ATTENTION, status=2, FUSEWIRE_TMEM="1")
        assert "FUSEWIRE_TMEM takes auto, on or off, not '1'" in done.stderr
    assert "tmem_chain or attention" in fusewire("doctor", "--simulate", "add", status=2).stderr


def test_reproducers_carry_the_choice():
    assert "--tmem on\n" in fusewire("repro", "-", "--tmem", "on", text=ATTENTION).stdout
    script = fusewire("repro", "-", "--format", "py", text=ATTENTION, FUSEWIRE_TMEM="off").stdout
    assert 'tmem=b"off"' in script


@needs("sim")
def test_reproducers_carry_what_the_gpu_decided(machine):
    assert (
        "--arch sm_100a --tmem off\n" in fusewire("repro", "-", text=ATTENTION, **machine()).stdout
    )
    assert "--check\n" in fusewire("repro", "-", text=ATTENTION, **machine("H")).stdout


@needs("sim")
def test_run_says_that_the_gate_is_closed(machine):
    assert NO_RECORD in fusewire("run", "-", text=ATTENTION, status=3, **machine()).stderr
    done = fusewire("run", "-", "--tmem", "off", text=ATTENTION, status=3, **machine())
    assert NO_RECORD not in done.stderr


@needs("sim")
def test_doctor_does_not_pass_a_gpu_that_runs_nothing(machine):
    printed = fusewire("doctor", status=1, FUSEWIRE_TMEM="on", **machine()).stdout
    for op in ("tmem_probe", "tmem_matmul", "tmem_chain", "attention"):
        assert f"{op:11} FAILS" in printed
    assert f"GPU 0      not passed: {NO_RECORD}" in printed
    assert "FUSEWIRE_TMEM=on overrules this" in printed

    printed = fusewire("doctor", status=1, **machine("HB")).stdout
    assert "tmem_probe" not in printed and "put this one first in CUDA_VISIBLE_DEVICES" in printed


@needs("sim")
def test_doctor_passes_the_kernels_in_the_simulator():
    printed = fusewire("doctor", "--simulate", "all").stdout
    for op in ("tmem_probe", "tmem_matmul", "tmem_chain", "attention"):
        assert f"{op:11} works" in printed


# The simulator has no finding for these, so they show only as they would on a GPU: in the result.
SILENT_FAULTS = {
    "tmem_probe": ("probe_load<16>(from + i,", "probe_load<16>(from,"),
    "attention": ("__float_as_uint(sums[i] * shrink)", "__float_as_uint(sums[i])"),
}


@needs("sim")
@pytest.mark.parametrize("op", SILENT_FAULTS)
def test_doctor_fails_a_kernel_with_a_planted_fault(tmp_path, op):
    variables = planting(*SILENT_FAULTS[op], tmp_path)
    if not variables["FUSEWIRE_NVRTC"].exists():
        pytest.skip("this build links no NVRTC")
    printed = fusewire("doctor", "--simulate", op, status=1, **variables).stdout
    assert "the tensor-memory kernel differs from the reference" in printed
