"""Input mutations under torch.compile."""

import pytest
import torch
from compiling import agrees, compiled, fallbacks

import fusewire.dynamo
from fusewire.dynamo.translate import regions


def counter(a, b):
    b[0, 0] += 1
    return a * b[0, 0]


def swap(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)


def symmetrize(a, b):
    a.copy_((a + a.T) * 0.5)
    b.add_(a.flip(0))


def smooth(a, b):
    a[1:-1] = (a[:-2] + a[1:-1] + a[2:]) / 3


def nested(a, b):
    a[2:5, 1::2] += b[:3, 1::2]
    a[-1, :3] = 7
    return a.sum(0)


def through_views(a, b):
    a.view(-1)[3:9].mul_(2)
    b.T[1].zero_()


def old_value_used_later(a, b):
    old = a[0].clone()
    a[0] = b[1]
    a[:2] *= old.sort().values
    return a.cumsum(0) + old, a


def around_a_fallback(a, b):
    before = a * 2
    a.add_(torch.conv1d(b[:, None], b[:1, None, :1])[:, 0])
    b[1] = a.sort().values[0]
    return before + b, b[1]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        counter,
        swap,
        symmetrize,
        smooth,
        nested,
        through_views,
        old_value_used_later,
        around_a_fallback,
    ],
)
def test_mutations_land_as_in_eager(device, function, dynamic):
    fused = compiled(function, dynamic=dynamic)
    for side in [8, 600][not dynamic :]:
        agrees(
            function,
            lambda n=side: [torch.randint(9, (n, n), device=device).float() for _ in "ab"],
            fused,
        )
    assert fallbacks() <= {"aten.sort.default", "aten.convolution.default"}


def test_a_counter_is_one_fusion(device, fusions):
    def function(a, b, c):
        c += 1
        return a + b * c

    agrees(function, lambda: [torch.randn(s, device=device) for s in (1 << 20, 1 << 20, ())])
    (text,) = fusions
    assert fusewire.parse(text).explain()["updates"][0]["repair"] == "semaphore"


@pytest.mark.parametrize("dynamic", [False, True])
def test_appending_to_a_cache_touches_one_row(device, fusions, dynamic):
    def function(cache, row, at):
        cache[:, at : at + 1] = row * 2
        return torch.conv1d(cache, cache)

    fused = compiled(function, dynamic=dynamic)
    for at in 3, 5:
        agrees(
            function,
            lambda at=at: [torch.randn(2, n, 8, device=device) for n in (64, 1)] + [at],
            fused,
        )
    for text in fusions:
        assert "return" not in text and "update" in text and "pad(" not in text
        assert fusewire.parse(text).explain()["workspace_bytes"] == 0


def by_subscript(cache, at, row):
    cache[:, at] = row * 2


def by_method(cache, at, row):
    cache.index_copy_(1, at, row)
    at += 1


def through_a_view(cache, at, row):
    cache[1].scatter_(0, at[:, None].expand(-1, 8), row[0])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("append", [by_subscript, by_method, through_a_view])
def test_appending_at_a_tensors_index_touches_one_row(device, fusions, append, dynamic):
    def function(cache, row, at):
        append(cache, at, row)
        return torch.conv1d(cache, cache)

    def arguments():
        cache, row = (torch.randn(2, n, 8, device=device) for n in (64, 1))
        return [cache, row, torch.tensor([5], device=device)]

    agrees(function, arguments, compiled(function, dynamic=dynamic))
    assert fusions and fallbacks() == {"aten.convolution.default"}
    for text in fusions:
        assert "return" not in text and fusewire.parse(text).explain()["workspace_bytes"] <= 4


@pytest.mark.parametrize(
    ("write", "op"),
    [
        (
            lambda x, at, rows: x.index_put_([at == 4, x[0, :, 0] == x[0, 0, 0]], rows[0, 0]),
            "index_put_",
        ),
        (lambda x, at, rows: x.index_reduce_(1, at, rows * 2, "prod"), "index_reduce_"),
        (
            lambda x, at, rows: x[0].T.scatter_reduce_(1, at[None], rows[0], "prod"),
            "scatter_reduce_",
        ),
        (lambda x, at, rows: x.copy_(x.index_reduce(1, at, x[:, 4:6], "prod")), "index_reduce"),
        (lambda x, at, rows: x[0].copy_(x[1].index_reduce(0, at, rows[0], "prod")), "index_reduce"),
    ],
)
def test_indexed_writes_left_to_pytorch_stay_in_place_where_they_can(device, write, op):
    def function(x, at, rows):
        old = x.sum(1)
        write(x, at, rows)
        return old, x * 2

    def arguments():
        x, rows = (torch.randn(2, n, 8, device=device) for n in (64, 2))
        return [x, torch.tensor([5, 4], device=device), rows]

    agrees(function, arguments, compiled(function))
    assert [name.split(".")[1] for name in fallbacks()] == [op]


def rotary(a, b):
    low, high = a.chunk(2, -1)
    a.copy_(torch.cat([low * b[0, 0] - high, high * b[0, 0] + low], -1))


def transpose_in_place(a, b):
    a.copy_((a + a.T) * 0.5)


def reverse(a, b):
    a.copy_(a.flip(0))


@pytest.mark.parametrize(
    "function, repair",
    [(rotary, "barrier"), (transpose_in_place, "pair"), (smooth, "halo"), (reverse, "pair")],
)
def test_an_update_that_reads_its_neighbours_needs_no_copy(device, fusions, function, repair):
    agrees(
        function,
        lambda: [
            torch.randint(9, (600, 600) if repair == "pair" else (5000, 16), device=device) * 3.0
            for _ in "ab"
        ],
    )
    (text,) = fusions
    assert fusewire.parse(text).explain()["updates"][0]["repair"] == repair


def test_an_update_in_place_of_a_slice_is_stored_once(device, fusions):
    def function(x):
        x[1:-1] += 1

    agrees(function, lambda: [torch.zeros(9, device=device)])
    assert "".join(fusions).count("update") == 1


def statements(a, b):
    a += 1
    b *= a
    return a - b


def windows(first, second, device):
    memory = torch.arange(20.0, device=device)
    return [memory[first], memory[second]]


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_overlap_that_tracing_did_not_see_runs_eagerly(device, dynamic):
    def function(a, b):
        a += 1
        return a - b

    fused = compiled(function, dynamic=dynamic)
    agrees(function, lambda: [torch.ones(6, device=device) for _ in "ab"], fused)
    agrees(function, lambda: windows(slice(0, 6), slice(6, 12), device), fused)
    assert not fusewire.dynamo.report().eager_calls
    results, _ = agrees(function, lambda: windows(slice(3, 9), slice(0, 6), device), fused)
    assert results.tolist() == [4, 4, 4, 3, 3, 3]
    assert fusewire.dynamo.report().eager_calls.total() == 1


def test_an_overlap_that_changes_after_tracing(device):
    def function(a, b):
        a += 1
        b *= 2
        return a - b

    fused = compiled(function, dynamic=False)
    agrees(function, lambda: windows(slice(2, 8), slice(0, 6), device), fused)
    assert not fusewire.dynamo.report().eager_calls
    for a, b in (1, 0), (3, 1), (0, 2), (0, 10), (4, 4):
        agrees(function, lambda a=a, b=b: windows(slice(a, a + 6), slice(b, b + 6), device), fused)


def test_memory_shared_between_storages_and_interleaved_views(device):
    def twins():
        x = torch.arange(6.0, device=device)
        return [x, torch.from_dlpack(x)]

    agrees(statements, twins)
    torch.compiler.reset()
    agrees(statements, lambda: windows(slice(0, 12, 2), slice(1, 12, 2), device))


def test_an_eager_call_still_has_gradients(device):
    def function(weight, a, b):
        a += 1
        return (weight * b.clone()).sum()

    fused, weight = compiled(function), torch.ones(6, device=device, requires_grad=True)
    fused(weight, torch.ones(6, device=device), torch.ones(6, device=device))
    fused(weight, *windows(slice(3, 9), slice(0, 6), device)).backward()
    assert weight.grad.tolist() == [0, 1, 2, 4, 5, 6]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("read", [lambda b: b + 1, torch.clone, lambda b: b.T[1].exp()])
def test_a_gradient_uses_a_buffer_as_it_was_before_its_update(device, read, dynamic):
    def function(weight, buffer):
        y = weight * read(buffer)
        buffer[1:].mul_(2)
        return y * (buffer + 1)

    def with_gradient(forward):
        return lambda w, b: torch.autograd.grad(forward(w, b).sum(), w)

    agrees(
        with_gradient(function),
        lambda: [
            torch.randn(3, 3, device=device, requires_grad=wanted) for wanted in (True, False)
        ],
        with_gradient(compiled(function, dynamic=dynamic)),
    )


def test_a_storage_offset_that_tracing_built_in(device):
    fused, x = compiled(lambda a: a.fill_diagonal_(1)), torch.zeros(2, 2, 2, device=device)
    fused(x[0])
    fused(x[1])
    assert x.flatten().tolist() == [1, 0, 0, 1] * 2


def test_a_half_is_read_back_as_it_was_stored(device):
    def function(x):
        x.add_(1e-3)
        return x.float() - 1

    assert compiled(function)(torch.ones(4, device=device).bfloat16()).tolist() == [0] * 4


@pytest.mark.parametrize(("limit", "most"), [("MOST_NODES", 7), ("MOST_INPUTS", 2)])
def test_a_long_region_is_split_between_its_updates(device, monkeypatch, limit, most):
    def function(*tensors):
        torch._foreach_mul_(tensors[1:], 2)
        torch._foreach_add_(tensors[1:], tensors[0].sum())
        for _ in range(6):
            tensors[0].mul_(1.5).add_(tensors[1])

    monkeypatch.setattr(regions, limit, most)
    agrees(function, lambda: [torch.randn(5, device=device) for _ in range(6)])
    assert fusewire.dynamo.report().fusions > 3 and not fallbacks()
