"""Stream blocks, events and memory pools inside a compiled function. These need a GPU."""

import pytest
import torch
from compiling import compiled
from torch.utils.checkpoint import checkpoint

import fusewire.dynamo

LONG = 200_000_000  # cycles
EVENTS = []  # PyTorch 2.11 crashes if one that Dynamo has seen is freed


@pytest.fixture(autouse=True)
def needs_a_gpu(device):
    if device != "cuda":
        pytest.skip("it needs a GPU")


def streams_of_fusions(monkeypatch):
    """The stream that is current at each call of a fusion."""
    seen, real = [], fusewire.dynamo.translate.assembly.build

    def build(*arguments):
        if not (built := real(*arguments)):
            return None

        def fusion(*inputs):
            seen.append(torch.cuda.current_stream())
            return built[0](*inputs)

        return fusion, *built[1:]

    monkeypatch.setattr(fusewire.dynamo.translate.assembly, "build", build)
    return seen


def late_ones(x, stream):
    """Fills `x` after a while, and gives the event that follows."""
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(LONG)
        x.fill_(1)
        EVENTS.append(stream.record_event())
    return EVENTS[-1]


@pytest.mark.parametrize("how", ["event", "wait_event", "wait_stream"])
def test_a_block_waits_on_its_own_stream(how):
    producer, side = torch.cuda.Stream(), torch.cuda.Stream()

    @compiled
    def function(x, ready):
        with torch.cuda.stream(side):
            if how == "event":
                ready.wait()
            elif how == "wait_event":
                side.wait_event(ready)
            else:
                side.wait_stream(producer)
            return x * 2 + 1

    for _ in range(3):
        x = torch.zeros(1024, device="cuda")
        y = function(x, late_ones(x, producer))
        torch.cuda.synchronize()
        assert y.tolist() == [3] * 1024
    assert fusewire.dynamo.report().fusions and not fusewire.dynamo.report().eager_calls


@pytest.mark.parametrize("in_place", [False, True])
def test_an_event_is_recorded_after_the_work_before_it(in_place):
    main, side, done = torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.Event()
    EVENTS.append(done)

    @compiled
    def function(x):
        y = x.add_(1) if in_place else x + 1
        done.record(main)
        with torch.cuda.stream(side):
            done.wait(side)
            z = y * 2
        return z

    for _ in range(3):
        x = torch.zeros(1 << 26, device="cuda")
        late_ones(x, main)
        with torch.cuda.stream(main):
            z = function(x)
        torch.cuda.synchronize()
        assert z.min() == z.max() == 4


def test_each_fusion_runs_on_the_stream_of_its_block_in_both_passes(monkeypatch):
    seen, outer, inner = streams_of_fusions(monkeypatch), torch.cuda.Stream(), torch.cuda.Stream()
    main = torch.cuda.current_stream()

    def function(x):
        a = x.sin()
        outer.wait_stream(main)
        with torch.cuda.stream(outer):
            b = checkpoint(torch.cos, a, use_reentrant=False)
            inner.wait_stream(outer)
            with torch.cuda.stream(inner):
                c = b.exp()
            outer.wait_stream(inner)
            d = c.tanh()
        main.wait_stream(outer)
        return d * d

    x = torch.randn(1000, device="cuda", requires_grad=True)
    (got,) = torch.autograd.grad(compiled(function)(x), x, torch.ones_like(x))
    assert seen == [main, outer, inner, outer, main] * 2 and torch.cuda.current_stream() == main
    torch.testing.assert_close(got, torch.autograd.grad(function(x).sum(), x)[0])


def test_a_value_that_another_stream_reads_is_not_reused_meanwhile():
    main, side, slow = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream()

    @compiled
    def function(x):
        a = x + 1
        side.wait_stream(main)
        side.wait_stream(slow)
        with torch.cuda.stream(side):
            b = a * 2
        c = x - 7
        main.wait_stream(side)
        return b, c

    unrelated = torch.zeros(1, device="cuda")
    for _ in range(3):
        late_ones(unrelated, slow)
        b, c = function(torch.zeros(1024, device="cuda"))
        assert b.tolist() == [2] * 1024 and c.tolist() == [-7] * 1024


def test_a_memory_pool_holds_what_its_block_makes():
    pool = torch.cuda.MemPool()

    def function(x):
        before = x + 1
        with torch.cuda.use_mem_pool(pool):
            inside = before * 2
        return before, inside, inside - 1

    results = torch.compile(function, backend="fusewire")(torch.ones(1000, device="cuda"))
    segments = [(s["address"], s["address"] + s["total_size"]) for s in pool.snapshot()]
    is_inside = [any(a <= x.data_ptr() < b for a, b in segments) for x in results]
    assert is_inside == [False, True, False] and results[2].tolist() == [3] * 1000


@pytest.mark.parametrize(
    "move",
    [
        lambda x, rate: rate.to("cuda", non_blocking=True),
        lambda x, rate: x.new_empty(()).copy_(rate, non_blocking=True),
        lambda x, rate: rate[None].cuda(non_blocking=True),
    ],
)
def test_a_replay_copies_a_pinned_number_again(move):
    function = compiled(lambda x, rate: x * move(x, rate))
    x, rate = torch.ones(8, device="cuda"), torch.tensor(2.0).pin_memory()
    function(x, rate)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = function(x, rate)
    rate.fill_(5)
    graph.replay()
    assert y.tolist() == [5] * 8
