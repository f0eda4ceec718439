"""Reproducers and the reducer, with no GPU."""

import os
import re
import shutil
import subprocess

import pytest
from command import (
    AWKWARD,
    BITS,
    COMMAND,
    COUNTER,
    EXAMPLES,
    SHUFFLE,
    STAGES,
    build_cuda,
    fusewire,
    has_device,
    needs,
)
from reproducing import FAULTY, SANITIZED, loadable, ops, reduce, run_script


def forty_ops(middle="abs"):
    """The counter's hazard, among ops, results and updates that have nothing to do with it."""
    lines = ["step = add(c, 1.0)", "v0 = mul(a, step)"]
    levels = ["add({}, b)", "tanh({})", "mul({}, row)", "flip({}, dims=[0])", "maximum({}, a)"]
    lines += [f"v{i + 1} = {levels[i % 5].format(f'v{i}')}" for i in range(33)]
    lines += [f"w = {middle}(v33)", "total = sum(row)", "top = max(other)"]
    lines += ["update c = step", "update other = sqrt(abs(other))", "return w, total, top"]
    inputs = "a: f32[N, M], b: f32[N, M], row: f32[M], c: f32[], other: f32[4096]"
    return f"fusion forty({inputs}) {{\n" + "\n".join(lines) + "\n}\n"


def test_a_reproducer_is_its_own_reproducer():
    once = fusewire("repro", "-", "--size", "N=77", "--seed", 5, text=AWKWARD).stdout
    assert "size N = 77" in once and "seed 5" in once and "view(shared, strides=[-2])" in once
    assert fusewire("repro", "-", text=once).stdout == once
    words = ["run", "-", "--device", "reference"]
    original = fusewire(*words, "--size", "N=77", "--seed", 5, text=AWKWARD)
    assert fusewire(*words, text=once).stdout == original.stdout


@pytest.mark.parametrize("words", [[], ["--on-hazard", "reject"]])
def test_forty_ops_shrink_to_their_hazard(words):
    assert len(ops(forty_ops())) == 40
    began = os.times().children_user
    small = reduce(forty_ops(), *words)
    assert os.times().children_user - began < (60 if SANITIZED else 10)
    assert len(ops(small)) <= 4
    assert (
        "would race" in fusewire("check", "-", "--on-hazard", "reject", text=small, status=1).stderr
    )


@needs("sim")
def test_forty_ops_shrink_to_their_race():
    small = reduce(forty_ops(), "--unguarded")
    assert len(ops(small)) <= 4 and "fusewire race FILE --unguarded" in small
    assert "accesses to c[]" in fusewire("race", "-", "--unguarded", text=small, status=1).stdout


@needs("sim")
@pytest.mark.parametrize(
    "level",
    [
        "permute(neg(permute({}, dims=[1, 0])), dims=[1, 0])",
        "slice(pad(mul(2.0, {}), pad_widths=[1, 1]), dim=1, start=1, stop=-1)",
        "squeeze(abs(broadcast({}, is_broadcast_dim=[true, false, false])), dims=[0])",
    ],
)
def test_ops_that_undo_each_other_go_together_and_the_race_stays(level):
    lines = ["v0 = flip(x, dims=[1])"] + [f"v{i + 1} = {level.format(f'v{i}')}" for i in range(13)]
    text = "fusion f(x: f32[N, M]) {\n" + "\n".join(lines) + "\nupdate x = v13\n}"
    small = reduce(text, "--size", "N=8192", "--size", "M=8192")
    assert (len(ops(text)), ops(small)) == (40, ["flip"])
    assert "race in" in fusewire("race", "-", "--unguarded", text=small, status=1).stdout


def test_fixed_extents_shrink_too():
    text = "fusion f(x: f32[300, 300]) {\n update x = exp(permute(x, dims=[1, 0]))\n}"
    small = reduce(text, "--on-hazard", "reject")
    assert "x: f32[5, 5]" in small and ops(small) == ["permute"]


def test_a_mismatch_shrinks():
    small = reduce(forty_ops(), "--device", "cpu", FUSEWIRE_LLVM_MODULE=FAULTY)
    assert len(ops(small)) <= 1
    words = ["run", "-", "--check", "--device", "cpu"]
    assert (
        "differs from" in fusewire(*words, text=small, status=1, FUSEWIRE_LLVM_MODULE=FAULTY).stdout
    )


def test_an_internal_error_saves_a_reproducer_that_shrinks(tmp_path):
    faulty = dict(FUSEWIRE_LLVM_MODULE=FAULTY, TMPDIR=tmp_path)
    words = ["run", "-", "--device", "cpu", "--size", "N=33"]
    message = fusewire(*words, text=forty_ops("sin"), status=4, **faulty).stderr
    (saved,) = tmp_path.iterdir()
    assert "a planted fault" in message and str(saved) in message
    assert "size N = 33" in saved.read_text()
    assert ops(reduce(saved.read_text(), "--device", "cpu", **faulty)) == ["sin"]
    assert list(tmp_path.iterdir()) == [saved]


def test_a_sound_fusion_has_nothing_to_reduce():
    assert (
        "nothing to reduce" in fusewire("repro", EXAMPLES / "sgd.fw", "--reduce", status=2).stderr
    )


@loadable
@pytest.mark.parametrize(
    "device", [pytest.param(name, marks=needs(name)) for name in ("cpu", "sim")]
)
def test_the_script_passes_where_the_library_is_right(tmp_path, device):
    script = fusewire("repro", "-", "--format", "py", text=AWKWARD).stdout
    done = run_script(tmp_path, script, "--device", device)
    assert (done.returncode, done.stdout) == (0, f"matches the reference on {device}\n"), (
        done.stderr
    )


@loadable
def test_on_another_machine_the_script_finds_the_library_by_its_soname(tmp_path):
    script = fusewire("repro", COUNTER, "--format", "py", "--device", "reference").stdout
    elsewhere, count = re.subn(r'library="/.*"', 'library="/nonexistent"', script)
    (tmp_path / "libfusewire.so.0").symlink_to(COMMAND.parent / "libfusewire.so")
    done = run_script(tmp_path, elsewhere, LD_LIBRARY_PATH=str(tmp_path))
    assert (count, done.returncode) == (1, 0), done.stderr


@loadable
@needs("sim")
def test_rounding_seen_through_another_dtype_is_no_mismatch(tmp_path):
    text = "fusion f(x: f32[N], y: i32[N]) {\n update x = tanh(exp(x))\n}\n"
    text += "call {\n tensor x = view(m)\n tensor y = view(m)\n}"
    script = fusewire("repro", "-", "--format", "py", text=text).stdout
    assert run_script(tmp_path, script, "--device", "sim").returncode == 0


@loadable
@needs("sim")
def test_the_bits_of_inexact_values_are_no_mismatch(tmp_path):
    assert "matches" in fusewire("run", "-", "--device", "sim", "--check", text=BITS).stdout
    script = fusewire("repro", "-", "--format", "py", text=BITS).stdout
    done = run_script(tmp_path, script, "--device", "sim")
    assert done.returncode == 0, done.stdout + done.stderr


@loadable
def test_the_script_fails_on_a_mismatch_and_on_a_rejected_hazard(tmp_path):
    words = ["repro", COUNTER, "--format", "py", "--device", "cpu"]
    done = run_script(tmp_path, fusewire(*words).stdout, FUSEWIRE_LLVM_MODULE=FAULTY)
    assert done.returncode == 1 and "out: 65536 of 65536 elements are wrong" in done.stdout
    done = run_script(tmp_path, fusewire(*words, "--on-hazard", "reject").stdout)
    assert done.returncode == 1 and "would race" in done.stderr


@pytest.mark.skipif(not shutil.which("nvcc"), reason="this machine has no nvcc")
@pytest.mark.parametrize("text", [AWKWARD, SHUFFLE, STAGES, BITS], ids="abcd")
def test_the_cuda_file_needs_only_nvcc(tmp_path, text):
    program = build_cuda(tmp_path, "-", "--reduction", "cooperative", text=text)
    assert subprocess.run([program, "2"]).returncode == (0 if has_device("cuda") else 3)
