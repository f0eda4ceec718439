"""What only a GPU has: streams, captured graphs and a caching allocator."""

import gc
from contextlib import contextmanager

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


def doubler(name):
    """Its text is its own, so no other fusion keeps its code."""
    return fusewire.parse(f"fusion {name}(x: f32[N]) {{\n  update x = add(x, x)\n}}")


def collect():
    """A fusion's first call unloads what nothing needs."""
    gc.collect()
    doubler("collector").execute([torch.empty(4, device="cuda")])


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_a_fusion_is_dropped_at_once_and_its_queued_work_still_runs(on_side_stream):
    x, fd = torch.ones(1000, device="cuda"), doubler("queued")
    stream = torch.cuda.Stream() if on_side_stream else torch.cuda.default_stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        fd.execute([x])
        torch.cuda._sleep(2_000_000_000)
        fd.execute([x])
    del fd
    assert not stream.query()
    collect()
    torch.cuda.synchronize()
    assert (x == 4).all()


def test_code_comes_and_goes_in_the_middle_of_a_capture():
    x, y = torch.ones(2, 1000, device="cuda")
    earlier, captured, other = doubler("earlier"), doubler("captured"), doubler("other")
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    earlier.execute([x])
    with torch.cuda.graph(graph):
        captured.execute([x])
        del earlier, captured
        with torch.cuda.stream(side):
            other.execute([y])  # which unloads the code of `earlier`
    for expected in 4, 8:
        collect()
        graph.replay()
        torch.cuda.synchronize()
        assert (x == expected).all() and (y == 2).all()


def checked(outcome):
    assert int(outcome[0]) == 0, outcome
    return outcome[1] if len(outcome) == 2 else outcome[1:]


@contextmanager
def green_stream(count, apart):
    """`apart` lets its multiprocessors lie in different GPCs."""
    cuda = pytest.importorskip("cuda.bindings.driver")
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("it needs clusters")
    gpu = checked(cuda.cuDeviceGet(torch.cuda.current_device()))
    kind = cuda.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    whole = checked(cuda.cuDeviceGetDevResource(gpu, kind))
    parts = checked(cuda.cuDevSmResourceSplitByCount(1, whole, int(apart), count))[0]
    description = checked(cuda.cuDevResourceGenerateDesc(parts[:1], 1))
    green = checked(cuda.cuGreenCtxCreate(description, gpu, 1))  # CU_GREEN_CTX_DEFAULT_STREAM
    stream = checked(cuda.cuGreenCtxStreamCreate(green, 1, 0))  # CU_STREAM_NON_BLOCKING
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.ExternalStream(int(stream))):  # PyTorch may keep it
        yield cuda, stream, checked(cuda.cuGreenCtxGetDevResource(green, kind)).sm.smCount


def only_grid(cuda, graph, stream):
    """The blocks of the graph's one kernel, and how many of them fit on a multiprocessor."""
    assert checked(cuda.cuGraphGetNodes(graph, 0))[1] == 1
    kernel = checked(cuda.cuGraphKernelNodeGetParams(checked(cuda.cuGraphGetNodes(graph, 1))[0][0]))
    checked(cuda.cuCtxPushCurrent(checked(cuda.cuStreamGetCtx(stream))))
    each = cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(
        kernel.func, kernel.blockDimX, kernel.sharedMemBytes
    )
    checked(cuda.cuCtxPopCurrent())
    return kernel.gridDimX, checked(each)


CENTRE = "sub(x, max(x, dims=[1], keepdim=true))"
GREEN_CASES = {
    "barrier": ("flip(x, dims=[1])", (1, 20_000), {"repair": "grid_sync"}),
    "stages": (CENTRE, (1, 1 << 22), {"reduction": "cooperative"}),
    "cluster": (CENTRE, (16, 70_000), {}),
}


@pytest.mark.parametrize("case", GREEN_CASES)
@pytest.mark.parametrize(("count", "apart"), [(8, False), (2, True), (16, True)])
def test_a_launch_fits_a_green_context(case, count, apart):
    value, shape, options = GREEN_CASES[case]
    fd = fusewire.parse(f"fusion f(x: f32[M, N]) {{\n  update x = {value}\n}}", **options)
    x = torch.randn(shape, device="cuda")
    fd.execute([x])  # its plan is for the whole GPU, and must not serve the next call
    x.normal_()
    expected = x.flip(1) if case == "barrier" else x - x.amax(1, keepdim=True)
    with green_stream(count, apart) as (cuda, stream, multiprocessors):
        checked(
            cuda.cuStreamBeginCapture(
                stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            )
        )
        try:
            fd.execute([x])
        finally:
            graph = checked(cuda.cuStreamEndCapture(stream))
        # Nothing is launched unless all the blocks that wait for each other can run at once.
        if case != "cluster":
            blocks, each = only_grid(cuda, graph, stream)
            assert blocks <= each * multiprocessors
        replay = checked(cuda.cuGraphInstantiate(graph, 0))
        checked(cuda.cuGraphLaunch(replay, stream))
        checked(cuda.cuStreamSynchronize(stream))
        checked(cuda.cuGraphExecDestroy(replay))
        checked(cuda.cuGraphDestroy(graph))
    assert torch.equal(x, expected)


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
