"""Subscripts with several tensors or a mask, under torch.compile."""

import pytest
import torch
from compiling import agrees, compiled, fallbacks

import fusewire

aten = torch.ops.aten
ASSERTION = {"aten._assert_async.msg"}  # on a GPU


def operands(device, dtype=torch.float32):
    """`i` and `j` repeat a pair. `mask` selects 3 of 5, and `plane` 3 of 6 by 5."""
    x = (torch.randn(5, 6, 4, 7, device=device) * 9).to(dtype).permute(2, 1, 0, 3)
    i, j = torch.tensor([[3, -1, 0], [2, -3, 1]], device=device)
    mask = torch.tensor([True, False, True, True, False], device=device)
    plane = torch.zeros(6, 5, dtype=torch.bool, device=device)
    plane[1, 2] = plane[1, 4] = plane[5, 0] = True
    return [x, i, j.int(), mask, plane]


@pytest.mark.parametrize("dynamic", [False, True])
def test_reads(device, dynamic):
    def function(x, i, j, mask, plane):
        return (
            x[i, j],
            x[:, i, :, j],
            x[:, i[:, None], j],
            x[i, :, j[:, None], i[:1]],
            x[i[:0], j[:0]],
            x[:, :0][i, :, j],
            x.take(i[:, None] * j),
            aten._unsafe_index(x, [None, i, j]),
            aten._unsafe_masked_index(x[..., 0, 0], i > 0, [i * 2 - 3, i], 7),
        )

    agrees(function, lambda: operands(device), compiled(function, dynamic=dynamic))
    assert not fallbacks()


def by_pairs(x, i, j, mask, plane):
    x[i[1:], j[1:]] = torch.arange(7, device=x.device).to(x.dtype)
    x[:, i[1:, None], :, j[1:]] = 2
    x[:, :0, i, j] = 1


def in_a_chain(x, i, j, mask, plane):
    x[i[1:]] = 1
    x[:, i] = 2
    return x.sum(0)


def through_views(x, i, j, mask, plane):
    x[:, 2:][i[1:], j[1:]] = 3
    x.mT[1][i, :, j] = 4


def from_itself(x, i, j, mask, plane):
    x[:, i] += 1
    x[i[1:], j[1:]] = x[j[1:], i[1:]] * 2


def by_flat_positions(x, i, j, mask, plane):
    x.put_(i * 11, j.to(x.dtype))
    x.copy_(aten._unsafe_index_put(x, [None, i, j], j[:, None].to(x.dtype)))


def by_a_mask(x, i, j, mask, plane):
    x[x > 3] = 0
    x[:, plane] = torch.arange(7, device=x.device).to(x.dtype)
    x[1, :, mask] = j[:, None].to(x.dtype)


def by_a_mask_and_indices(x, i, j, mask, plane):
    x[i[1:, None], :, mask] = j[:, None, None].to(x.dtype)
    x[i, plane] = 5
    x[:, i, mask & (mask.cumsum(0) == 2)] = j[:, None].to(x.dtype)


def added_up(x, i, j, mask, plane):
    aten.index_put_(x, [None, plane], j[:, None].to(x.dtype), accumulate=True)
    aten.index_put_(x, [i, None, j[:, None]], x[0, :, 0] * 1, accumulate=True)
    aten.index_put_(x, [i[:, None], None, mask], j[:, None, None].to(x.dtype), accumulate=True)
    x.put_(i % 2, j.to(x.dtype), accumulate=True)


WRITES = [by_pairs, in_a_chain, through_views, from_itself, by_flat_positions, by_a_mask]


@pytest.mark.parametrize("write", [*WRITES, by_a_mask_and_indices, added_up])
def test_writes_copy_no_tensor(device, fusions, write):
    dynamic = write in (by_pairs, by_a_mask_and_indices)
    agrees(write, lambda: operands(device, torch.int32), compiled(write, dynamic=dynamic))
    assert fallbacks() <= (ASSERTION if device == "cuda" else set())
    for text in fusions if not dynamic else ():
        plan = fusewire.parse(text).emit("segments")
        assert "i32[4, 6, 5, 7]" not in plan, plan


def test_of_repeated_pairs_the_last_wins(device):
    def function(x, i, j, rows):
        x[i, j] = rows

    x, rows = torch.zeros(4, 6, device=device), torch.arange(1.0, 4, device=device)
    compiled(function)(x, *operands(device)[1:3], rows)
    assert x[3, 2] == 1 and x[3, 3] == 2
    compiled(function)(x, *torch.ones(2, 3, dtype=torch.int64, device=device), rows)
    assert x[1, 1] == 3


def test_gradients(device):
    def function(x, rows, i, j, mask):
        y = x * 2
        y[i, j] = rows[:, :, None]
        y[0, 0, mask] = rows[:, :1]
        return y.masked_scatter(mask[:, None], x.flip(0)).square().sum() + y[j, :, i].sum()

    def gradients(run):
        torch.manual_seed(0)
        x, i, j, mask, _ = operands(device)
        leaves = x.requires_grad_(), torch.randn(3, 5, device=device, requires_grad=True)
        return torch.autograd.grad(run(*leaves, i, j, mask), leaves)

    fused = torch.compile(function, backend="fusewire")
    torch.testing.assert_close(gradients(fused), gradients(function))
    assert not fusewire.dynamo.report().eager_calls


@pytest.mark.parametrize(
    ("first", "second", "fault"), [(4, 0, "4 .* size 4"), (0, -7, "-7 .* size 6")]
)
def test_an_index_out_of_range_names_its_own_axis(device, first, second, fault):
    if device != "cpu":
        pytest.skip("a GPU asserts instead")

    def function(x, i, j):
        x[i, j] = 1

    x = torch.zeros(4, 6)
    with pytest.raises(IndexError, match=fault):
        compiled(function)(x, torch.tensor([0, first]), torch.tensor([0, second]))


def test_a_mask_that_selects_too_many_is_eagers_error(device):
    if device != "cpu":
        pytest.skip("a GPU asserts instead")

    def function(x, mask, values):
        x.add_(1)
        x[mask] = values

    x = torch.zeros(3)
    with pytest.raises(RuntimeError, match="shape mismatch"):
        compiled(function)(x, x == 0, torch.ones(2))
    assert x.tolist() == [1, 1, 1]
