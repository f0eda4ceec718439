"""What only a GPU has: streams, captured graphs and a caching allocator."""

import gc

import numpy as np
import pytest
import torch
from fusions import COUNTER, counter, define

import fusewire


def arguments(size=1 << 20):
    a, b = torch.randn(2, size, device="cuda")
    return [a, b, torch.zeros((), device="cuda")]


def test_a_call_runs_on_the_current_stream():
    fd, (a, b, c) = counter(), arguments()
    fd.execute([a, b, c])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        c.fill_(9)
        (out,) = fd.execute([a, b, c])
        assert torch.equal(out, a + b * 10)


def test_a_captured_call_outlives_its_definition_and_draws_afresh():
    a, b, c = arguments()
    w = torch.randint(5, (256, 256), device="cuda").bfloat16()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        (out,) = counter(repair="semaphore").execute([a, b, c])
        noise, square = define(lambda fd, w: (fd.ops.rand_like(w), fd.ops.matmul(w, w)), w).execute(
            [w]
        )
    gc.collect()
    seen = []
    for step in range(1, 5):
        if step % 2:
            torch.manual_seed(1)
        w.copy_(torch.randint(5, w.shape))
        graph.replay()
        assert c == step and torch.equal(out, a + b * step)
        assert torch.equal(square, (w.double() @ w.double()).bfloat16())
        seen.append(noise.clone())
    assert [torch.equal(seen[0], other) for other in seen] == [True, False, True, False]


def test_100000_calls_leave_the_allocator_as_it_was():
    fd, given = fusewire.parse(COUNTER, repair="split"), arguments(1000)
    fd.execute(given)
    before = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    for _ in range(100_000):
        fd.execute(given)
    assert given[2] == 100_001
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == before


def test_an_argument_on_the_wrong_device_is_named():
    a, b, c = arguments(4)
    for wrong in b.cpu(), np.zeros(4, np.float32):
        with pytest.raises(fusewire.InvalidError, match="'b' is on the CPU"):
            fusewire.parse(COUNTER).execute([a, wrong, c])
    assert c == 0


def test_with_no_tensors_a_call_goes_to_the_gpu():
    fd = define(lambda fd: fd.ops.iota(3))
    for device in None, 0, "cuda", torch.device("cuda:0"):
        (out,) = fd.execute([], device=device)
        assert out.is_cuda and out.tolist() == [0, 1, 2]


def test_cupy_arrays_on_cupys_stream():
    cupy = pytest.importorskip("cupy")

    with cupy.cuda.Stream(non_blocking=True):
        a, c = cupy.arange(1 << 24, dtype="f4") % 100, cupy.zeros((), "f4")
        fd = counter()
        results = [fd.execute([a, a[::-1], c])[0] for _ in range(3)]
        assert type(results[0]) is cupy.ndarray and c == 3
        assert all((out == a + a[::-1] * (i + 1)).all() for i, out in enumerate(results))
        fd.validate([a[:99], a[:99], c])
        x = a[:4096].reshape(64, 64)
        noisy = define(lambda fd, x: fd.ops.stride_order(x + fd.ops.rand_like(x), [0, 1]), x)
        (y,) = noisy.execute([x])
        assert y.flags.f_contiguous and 0.45 < (y - x).mean() < 0.55
        exec(noisy.repro_script_for([x.T]), {})
