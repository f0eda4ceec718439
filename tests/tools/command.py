"""Runs the `fusewire` command."""

import os
import subprocess
from functools import cache
from pathlib import Path

import pytest

COMMAND = Path(os.environ["FUSEWIRE_COMMAND"])
EXAMPLES = Path(__file__).parents[2] / "examples"
COUNTER = EXAMPLES / "counter_axpy.fw"
EXIT_UNAVAILABLE = 3


def fusewire(*words, text=None, status=0, under=(), **variables):
    """`text` is its standard input, `under` runs it, and `variables` join its environment."""
    done = subprocess.run(
        [*under, COMMAND, *map(str, words)],
        input=text.encode() if isinstance(text, str) else text,
        capture_output=True,
        env=os.environ | {name: str(value) for name, value in variables.items()},
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


@cache
def has_device(name):
    done = fusewire("run", COUNTER, "--size", "N=1", "--device", name, status=None)
    return done.returncode != EXIT_UNAVAILABLE


def needs(device):
    return pytest.mark.skipif(not has_device(device), reason=f"this machine has no {device}")


def build_cuda(folder, *words, text=None):
    """Compiles a standalone reproducer, and gives the program."""
    source = folder / "repro.cu"
    source.write_text(fusewire("repro", *words, "--format", "cu", text=text).stdout)
    subprocess.run(["nvcc", "-arch=sm_90a", source, "-o", folder / "repro"], check=True)
    return folder / "repro"


# Overlapping, strided and empty arguments, scalars, a split, a reduction and rounding.
AWKWARD = """
fusion awkward(x: f32[N], y: f32[N], h: bf16[3, N], k: i64[E], scale: f16, on: bool, n: i64) {
  total = sum(exp(h), dims=[1])
  head = where(on, mul(cast(slice(x, dim=0, stop=n), dtype=f16), scale), nan)
  negated = neg(k)
  update x = add(y, flip(x, dims=[0]))
  update h = neg(h)
  return total, head, negated
}
call {
  size N = 9000
  size E = 0
  scalar n = 5
  tensor x = view(shared, offset=3)
  tensor y = view(shared, strides=[-2])
  tensor h = view(other, strides=[1, 4])
}
"""

# The dtypes that C++ or NumPy lacks, and the bits of inexact values.
BITS = """
fusion bits(x: f32[37, 64], a: f8e4m3[64], b: f8e5m2[64], u: u64[9], w: u16[9], s: f8e4m3, k: u64) {
  bytes = bitcast(exp(x), dtype=u8)
  nans = bitcast(log(x), dtype=u32)
  scaled = mul(tanh(a), s)
  grown = exp(b)
  update u = maximum(u, k)
  update w = flip(w, dims=[0])
  return bytes, nans, scaled, grown
}
call {
  scalar k = 9223372036854775809
}
"""

# Tables, and the stages of a cooperative launch.
STAGES = """
fusion stages(x: f32[300, 100], a: f32[9000], b: f32[800], c: f32[40], d: f32[12], s: f32) {
  update x = sub(x, sum(x, dims=[0]))
  update a = mul(a, s)
  update b = mul(b, s)
  update c = mul(c, s)
  update d = mul(d, s)
}
"""

# A cooperative launch, and a status word.
SHUFFLE = """
fusion shuffle(x: f32[30000], i: i32[30000]) {
  update x = gather(x, i, dim=0)
}
"""
