"""PyTorch's, JAX's and CuPy's arrays."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from fusions import COUNTER, counter, define

import fusewire

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def transposed_and_total(fd, x):
    return fd.ops.stride_order(x * 2, [0, 1]), fd.ops.sum(x - fd.ops.max(x))


def test_results_are_ordinary_tensors(device):
    a, c = (
        torch.nn.Parameter(torch.arange(1 << 20, device=device).float()),
        torch.zeros((), device=device),
    )
    (out,) = counter().execute([a, a, c])
    assert type(out) is torch.Tensor and out.device == a.device and not out.requires_grad
    assert c == 1 and torch.equal(out, 2 * a)
    assert out.untyped_storage().resizable()  # so it is not wrapped memory of ours


def test_autograd_sees_an_update(device):
    a, c = torch.ones(3, device=device, requires_grad=True), torch.ones((), device=device)
    loss = (a * c).sum()
    counter().execute([a, a, c])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        c = torch.ones((), device=device)
        assert counter().execute([a, a, c])[0].tolist() == [3] * 3


@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.complex(x, x).conj().imag,
        lambda x: [view := x.repeat(9999)[-4:], view.untyped_storage().resize_(0)][0],
        lambda x: x.to_sparse(),
        lambda x: x.to("meta"),
        lambda x: x.to(torch.float8_e5m2fnuz),
    ],
)
def test_tensors_whose_memory_is_not_their_values_are_refused(device, make):
    x, c = torch.ones(4, device=device), torch.zeros((), device=device)
    with pytest.raises(fusewire.InvalidError, match="'b'"):
        fusewire.parse(COUNTER).execute([x, make(x), c])
    assert c == 0


def test_a_host_tensor_of_rank_0_serves_as_a_scalar(device):
    x, scale = torch.ones(4, device=device), torch.tensor(3.0)
    assert define(lambda fd, x, s: x * s, x, scale).execute([x, scale])[0].tolist() == [3] * 4
    with fusewire.FusionDefinition() as fd:
        old = fd.from_pytorch(scale)
        fd.add_output(old + 1, old)
    fd.execute([scale], device="reference")
    assert scale == 4


def test_a_repro_script_makes_tensors_like_the_callers(device):
    x, scope = torch.ones(6, 8, device=device).bfloat16()[::2].T, {}
    exec(define(transposed_and_total, x).repro_script_for([x]), scope)
    (made,) = scope["inputs"]
    assert (made.stride(), made.dtype, made.device) == (x.stride(), x.dtype, x.device)


def test_the_first_array_chooses_the_kind():
    a, c = torch.ones(3), torch.zeros(())
    assert type(counter().execute([a.numpy(), a, c], device="reference")[0]) is np.ndarray
    assert c._version == 1
    assert type(counter().execute([a, a.numpy(), c.numpy()], device="reference")[0]) is torch.Tensor
    assert c == 2


def test_legacy_capsules_of_known_libraries_are_updated():
    class OldTensor(torch.Tensor):
        def __dlpack__(self, stream=None):
            return torch.utils.dlpack.to_dlpack(self)

    class OldArray(np.ndarray):
        def __dlpack__(self):
            return super().__dlpack__()

    a, frozen = np.ones(3, np.float32), np.zeros((), np.float32).view(OldArray)
    for c in torch.zeros(()).as_subclass(OldTensor), frozen.copy():
        counter().execute([a, a, c], device="reference")
        assert c == 1
    frozen.flags.writeable = False
    with pytest.raises(fusewire.AliasError, match="read-only"):
        counter().execute([a, a, frozen], device="reference")


@pytest.fixture
def on_cpu(device):
    if device != "cpu":
        pytest.skip("it is about the CPU's threads")


def run_apart(script, **environment):
    """In a process of its own, where no worker has started. Gives the words that it prints."""
    usual = {key: value for key, value in os.environ.items() if key != "FUSEWIRE_THREADS"}
    command = [sys.executable, "-c", f"import ctypes, pathlib, torch, fusewire\n{script}"]
    done = subprocess.run(command, env=usual | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize(
    ("environment", "workers"), [({}, "0 2 2 6"), ({"FUSEWIRE_THREADS": "4"}, "0 2 2 3")]
)
def test_calls_follow_pytorchs_thread_count_with_the_same_bits(on_cpu, environment, workers):
    script = r"""
fd = fusewire.parse("fusion f(x: f32[N]) {\n  y = sub(exp(x), sum(x))\n  return y\n}")
x, results = torch.randn(1 << 21), []
for threads in 1, 3, 2, 7:
    torch.set_num_threads(threads)
    results += fd.execute([x])
    tasks = pathlib.Path("/proc/self/task").glob("*/comm")
    print([task.read_text() for task in tasks].count("fusewire\n"))
assert all(torch.equal(results[0], other) for other in results)
"""
    assert run_apart(script, **environment) == workers.split()


COUNTING_CBLAS = """
#include <unistd.h>
static _Atomic int threads = 5;
int openblas_get_num_threads(void) { return threads; }
void openblas_set_num_threads(int count) { threads = count; }
void cblas_dgemm(void) {}
void cblas_sgemm(int order, int a_form, int b_form, int m, int n, int k, float alpha, void *a,
                 int lda, void *b, int ldb, float beta, float *c, int ldc) {
    int first = threads;
    usleep(200);
    c[0] = first == threads ? first : -1;
}
"""


def test_a_product_has_its_calls_thread_count_and_leaves_the_librarys_alone(on_cpu, tmp_path):
    library = str(tmp_path / "libcounting.so")
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=COUNTING_CBLAS, text=True, check=True)
    script = rf"""
from concurrent.futures import ThreadPoolExecutor
fd = fusewire.parse("fusion f(a: f32[N, N]) {{\n  y = matmul(a, a)\n  return y\n}}")
def seen(a):
    return {{int(fd.execute([a])[0][0, 0]) for _ in range(100)}}
a = torch.ones(64, 64)
for threads in 1, 7:
    torch.set_num_threads(threads)
    print(*seen(a))
with ThreadPoolExecutor(4) as pool:
    for counts in pool.map(seen, [a, a.numpy()] * 2):
        print(*counts)
print(ctypes.CDLL({library!r}).openblas_get_num_threads())
"""
    assert run_apart(script, FUSEWIRE_CBLAS=library) == "1 7 7 5 7 5 5".split()


def test_the_simulator_takes_tensors_and_pytorchs_nvrtc():
    a, c = torch.ones(5000), torch.zeros(())
    assert (counter().execute([a, a, c], device="sim")[0] == 2).all() and c == 1


def test_jax_arrays_are_read_and_made_but_never_updated(device):
    import jax

    if device == "cuda" and jax.default_backend() == "cpu":
        pytest.skip("this JAX has no CUDA plugin")
    host = np.arange(600_000, dtype=np.float32).reshape(600, 1000) % 7
    x = jax.device_put(host, jax.devices(device)[0])
    fd = define(transposed_and_total, x)
    for scale, (doubled, total) in [(scale, fd.execute([x * scale])) for scale in (1, 2, 3)]:
        assert isinstance(doubled, jax.Array) and doubled.devices() == x.devices()
        assert (np.asarray(doubled + 0) == 2 * scale * host).all()
        assert total == scale * (host.astype(float) - 6).sum()
    fd.validate([x[:9]])
    with pytest.raises(fusewire.AliasError, match="'c' cannot be updated"):
        fusewire.parse(COUNTER).execute([x[0], x[1], x[0, 0]])
