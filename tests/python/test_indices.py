"""Indices that are out of range, on every device."""

import pytest
import torch

import fusewire

APPEND = """fusion append(cache: f32[N, 2], at: i64[1], row: f32[1, 2]) {
  update cache = index_copy(cache, at, row, dim=0)
  update at = add(at, 1)
}"""


def test_a_full_cache_is_reported_once_and_keeps_its_rows(device):
    fusion = fusewire.parse(APPEND, path="append.fw")
    cache, row = torch.zeros(2, 2, device=device), torch.ones(1, 2, device=device)
    at = torch.zeros(1, dtype=torch.int64, device=device)
    for step in 1, 2:
        fusion.execute([cache, at, row * step])
    with pytest.raises(fusewire.OutOfRangeError, match="append.fw:2:18: error: an index was out"):
        fusion.execute([cache, at, row * 3])
        assert device == "cuda" and at.item() == 3  # which waits
        fusion.execute([cache, at, row * 4])
    assert cache.tolist() == [[1, 1], [2, 2]] and at.item() == 3
    fusion.raise_faults()


def test_a_fault_in_a_replayed_graph_can_be_asked_for(device):
    if device != "cuda":
        pytest.skip("graphs need a GPU")
    fusion = fusewire.parse(APPEND)
    inputs = [torch.zeros(2, 2), torch.zeros(1, dtype=torch.int64), torch.ones(1, 2)]
    inputs, graph = [tensor.cuda() for tensor in inputs], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        fusion.execute(inputs)
    for _ in range(3):
        fusion.raise_faults()
        graph.replay()
        torch.cuda.synchronize()
    with pytest.raises(IndexError, match="in an earlier call"):
        fusion.raise_faults()


def test_a_compiled_function_raises_as_eager_does(device):
    lookup = torch.compile(lambda x, i: x[i] + 1, backend="fusewire")
    with pytest.raises(IndexError):
        for _ in range(2):
            lookup(torch.ones(3, device=device), torch.tensor([0, 3], device=device)).tolist()
