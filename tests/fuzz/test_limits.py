"""The command refuses what is too large, or endless, quickly and in 1 GB of memory."""

import io
import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest

COUNTER = Path(__file__).parents[2] / "examples" / "counter_axpy.fw"
RUN = ("run", COUNTER, "--device", "reference")


def cap_resources():
    resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def fusewire(status, *words, stdin=None):
    done = subprocess.run(
        [os.environ["FUSEWIRE_COMMAND"], *words],
        stdin=stdin,
        capture_output=True,
        text=True,
        preexec_fn=cap_resources,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def piped(status, paths, *words):
    with subprocess.Popen(["cat", *paths], stdout=subprocess.PIPE) as source:
        return fusewire(status, *words, stdin=source.stdout)


def npy_header(count):
    header = io.BytesIO()
    description = {"descr": "<f4", "fortran_order": False, "shape": (count,)}
    np.lib.format.write_array_header_1_0(header, description)
    return header.getvalue()


def write(path, start, length=0):
    path.write_bytes(start)
    os.truncate(path, max(length, len(start)))
    return path


def test_an_endless_or_huge_fusion_is_refused(tmp_path):
    limit = "the limit on a fusion's text is 64 MiB"
    assert limit in fusewire(2, "check", "/dev/zero")
    assert limit in piped(2, ["/dev/zero"], "check", "-")
    assert limit in fusewire(2, "check", write(tmp_path / "huge.fw", b"", 2**32))


def test_a_fusion_of_the_greatest_length_is_read(tmp_path):
    path = write(tmp_path / "long.fw", COUNTER.read_bytes() + b"#", 64 * 2**20)
    assert "1 kernel" in fusewire(0, "check", path)
    assert "1 kernel" in piped(0, [path], "check", "-")


def test_too_many_ops_are_refused(tmp_path):
    lines = "".join(f"v{i + 1} = add(v{i}, 1.0)\n" for i in range(300_000))
    path = write(tmp_path / "many.fw", f"fusion f(v0: f32[N]) {{\n{lines}}}".encode())
    assert "250002:11: error: the limit on a fusion's ops is 500000" in fusewire(2, "check", path)


def test_a_plan_that_is_too_large_is_refused(tmp_path):
    lines = "".join(
        f"v{i + 1} = index_copy(v{i}, i, mul(r, {i}.5), dim=0)\n" for i in range(25_000)
    )
    text = f"fusion f(v0: f32[N, 8], i: i64[M], r: f32[M, 8]) {{\n{lines}return v25000\n}}"
    assert "more than 640 MiB" in fusewire(2, "check", write(tmp_path / "a.fw", text.encode()))


def test_many_updates_of_the_same_bytes_are_refused(tmp_path):
    lines = "".join(f"update slice(x, dim=0, stop={i % 90 + 1}) = 0.0\n" for i in range(30_000))
    path = write(tmp_path / "a.fw", f"fusion f(x: f32[100]) {{\n{lines}}}".encode())
    assert "another update also writes" in fusewire(2, "check", path)


@pytest.mark.parametrize(
    ("start", "length", "message"),
    [
        (b"", 2**32, "not a .npy file"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", 2**33, "the limit on a .npy header is 65535 bytes"),
        (npy_header(2**40), 2**20, "truncated: f32[1099511627776] takes 4398046511104 bytes"),
        (npy_header(2**40), 2**32, "truncated: f32[1099511627776] takes 4398046511104 bytes"),
        (npy_header(2**48 + 1), 0, "more than 2^48 elements"),
        (npy_header(2**20), 2**32, "too long: f32[1048576] takes 4194304 bytes"),
    ],
    ids=range(6),
)
def test_an_array_that_misstates_its_length_is_refused(tmp_path, start, length, message):
    path = write(tmp_path / "a.npy", start, length)
    assert message in fusewire(2, *RUN, "--in", f"a={path}")


def test_an_array_comes_through_a_pipe_unless_it_is_endless(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.arange(300_000, dtype=np.float32))
    words = *RUN, "--in", "a=-", "--in", "c=-1"
    assert "from 0.0 to 299999.0" in piped(0, [path], *words)
    assert "too long" in piped(2, [path, "/dev/zero"], *words)
    assert "not a .npy file" in fusewire(2, *RUN, "--in", "a=/dev/zero")
    assert "truncated" in piped(2, [write(path, npy_header(2**40), 2**20)], *words)


def test_sizes_that_do_not_fit_in_memory_can_be_checked_but_not_run():
    assert "1 kernel" in fusewire(0, "check", COUNTER, "--size", f"N={2**48}")
    assert "from 0 to 281474976710656" in fusewire(2, *RUN, "--size", f"N={2**48 + 1}")
    for words in RUN, ("race", COUNTER), ("bench", COUNTER, "--device", "cpu"):
        message = fusewire(3, *words, "--size", "N=100000000")
        assert "needs at least 2.0 GB, and there is 1.0 GB, with N = 100000000" in message
    assert "out of host memory" in fusewire(3, *RUN, "--size", f"N={2**48}")


def test_the_search_for_example_sizes_ends_soon_in_a_large_graph(tmp_path):
    """No integers make one square twice another."""
    lines = "".join(f"v{i} = iota(length=(N + M) // {i + 2})\n" for i in range(150_000))
    unequal = "y = reshape(x, shape=[2 * (M + 1) * (M + 1)])"
    text = f"fusion f(n: f32[N], m: f32[M], x: f32[(N + 1) * (N + 1)]) {{\n{lines}{unequal}\n}}"
    assert "reshape" in fusewire(2, "check", write(tmp_path / "a.fw", text.encode()))
