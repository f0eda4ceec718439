"""Tensors of more than 2^32 elements, with every element compared with PyTorch's.

Only a GPU has them at full size, in under 40 GB. Elsewhere the same code runs on small tensors,
beside an unused input whose size makes the kernels use 64-bit indices all the same. PyTorch works
on a piece at a time, so that nothing rests on how it treats such sizes itself.
"""

import pytest
import torch

import fusewire

PIECE = 1 << 27  # elements
WORD = 0xFFFFFFFF


class Bench:
    def __init__(self, device):
        self.name, self.full = device, device == "cuda"
        self.device = "cuda" if self.full else "cpu"
        self.side = 129 * 512 if self.full else 96
        self.count = self.side**2
        torch.manual_seed(0)
        self.bytes = self.filled([self.count], torch.uint8, torch.Tensor.random_)
        self.vector = self.bytes[:-3]  # which leaves a tail
        self.matrix = self.bytes.view(self.side, self.side)

    def filled(self, shape, dtype, fill):
        tensor = torch.empty(shape, dtype=dtype, device=self.device)
        for piece in tensor.view(-1).split(PIECE):
            fill(piece)
        return tensor

    def arange(self, *bounds):
        return torch.arange(*bounds, device=self.device)

    def run(self, parameters, body, *inputs, repair=None):
        if not self.full:
            parameters += ", unused: u8[UNUSED]"
            inputs += (torch.zeros(1, dtype=torch.uint8).expand(1 << 33),)
        fusion = fusewire.parse(f"fusion huge({parameters}) {{\n{body}\n}}\n", repair=repair)
        assert "32-bit" not in fusion.emit("schedule", inputs)
        if repair:
            assert fusion.explain(inputs)["updates"][0]["repair"] == repair
        results = fusion.execute(inputs, device=self.name)
        if self.full:
            torch.cuda.synchronize()
        fusion.raise_faults()
        return results


def pieces(tensor):
    """Ranges of its first axis."""
    rows = max(1, min(PIECE // tensor[0].numel(), len(tensor) // 3))
    return [(at, min(at + rows, len(tensor))) for at in range(0, len(tensor), rows)]


def require(actual, expected, within=None):
    """`expected` is a tensor, or gives the rows from one number up to another."""
    assert callable(expected) or actual.shape == expected.shape
    for a, b in pieces(actual):
        wanted = expected(a, b) if callable(expected) else expected[a:b]
        assert actual[a:b].shape == wanted.shape
        right = (actual[a:b] - wanted).abs() <= within if within else actual[a:b] == wanted
        if not right.all():
            pytest.fail(f"from row {a} of {list(actual.shape)}, {int((~right).sum())} are wrong")


@pytest.fixture(scope="module")
def shared(device):
    return Bench(device)


@pytest.fixture
def t(shared):
    yield shared
    if shared.full:
        torch.cuda.empty_cache()


def test_pointwise(t):
    x = t.vector
    (y,) = t.run("x: u8[N], z: u8[N]", "y = add(mul(x, 3), z)\nreturn y", x, t.bytes[3:])
    require(y, lambda a, b: x[a:b] * 3 + t.bytes[a + 3 : b + 3])


def test_broadcasts(t):
    x, row, column = t.matrix[:, :-1], t.matrix[0, 1:], t.matrix[1, :, None]
    body = "y = add(x, mul(r, c))\nreturn y"
    (y,) = t.run("x: u8[N, M], r: u8[M], c: u8[N, 1]", body, x, row, column)
    require(y, lambda a, b: x[a:b] + row * column[a:b])


def test_transpose(t):
    x = t.matrix[:-5]
    (y,) = t.run("x: u8[N, M]", "y = permute(x, dims=[1, 0])\nreturn y", x)
    require(y, x.T)


def test_semaphore(t):
    x, c = t.vector.clone(), torch.full([], 5, dtype=torch.uint8, device=t.device)
    body = "update c = add(c, 1)\nupdate x = add(x, c)"
    t.run("x: u8[N], c: u8[]", body, x, c, repair="semaphore")
    require(x, lambda a, b: t.vector[a:b] + 5)
    assert c.item() == 6


@pytest.mark.parametrize("repair", ["pair", "split"])
def test_reversal_in_place(t, repair):
    x, old, n = t.vector.clone(), t.vector, len(t.vector)
    t.run("x: u8[N]", "update x = sub(x, mul(flip(x, dims=[0]), 2))", x, repair=repair)
    require(x, lambda a, b: old[a:b] - old[n - b : n - a].flip(0) * 2)


def test_transpose_in_place(t):
    x, old = t.matrix.clone(), t.matrix
    t.run("x: u8[N, N]", "update x = sub(x, permute(x, dims=[1, 0]))", x, repair="pair")
    require(x, lambda a, b: old[a:b] - old.T[a:b])


def test_barrier(t):
    old = t.bytes.view(-1, 128)
    x = old.clone()
    t.run("x: u8[N, 128]", "update x = sub(x, flip(x, dims=[1]))", x, repair="barrier")
    require(x, lambda a, b: old[a:b] - old[a:b].flip(1))


def test_halo(t):
    x, old = t.vector.clone(), t.vector
    body = (
        "update slice(x, dim=0, start=1, stop=-1) = "
        "sub(slice(x, dim=0, stop=-2), slice(x, dim=0, start=2))"
    )
    t.run("x: u8[N]", body, x, repair="halo")
    require(x[1:-1], lambda a, b: old[a:b] - old[a + 2 : b + 2])
    assert x[0] == old[0] and x[-1] == old[-1]


def test_sums_of_rows_and_columns(t):
    x = t.matrix
    (rows,) = t.run("x: u8[N, M]", "y = sum(x, dim=1, dtype=i32)\nreturn y", x)
    (columns,) = t.run("x: u8[N, M]", "y = sum(x, dim=0, dtype=i32)\nreturn y", x)
    require(rows, torch.cat([x[a:b].sum(1) for a, b in pieces(x)]))
    require(columns, sum(x[a:b].sum(0) for a, b in pieces(x)))


def test_total_and_last_position(t):
    x = t.vector
    body = (
        "total = sum(x, dtype=i64)\naverage = mean(cast(x, dtype=f32))\n"
        "last = max(where(eq(x, 7), iota(length=N), -1))\nreturn total, average, last"
    )
    total, average, last = t.run("x: u8[N]", body, x)
    expected = sum(int(x[a:b].sum()) for a, b in pieces(x))
    assert total.item() == expected
    assert average.item() == pytest.approx(expected / len(x), rel=1e-5)
    assert last.item() == len(x) - 8192 + int((x[-8192:] == 7).nonzero().max())


def test_a_result_for_each_of_many_rows(t):
    windows = t.bytes.unfold(0, 2, 1)
    (y,) = t.run("x: u8[N, 2]", "y = max(x, dim=1)\nreturn y", windows)
    require(y, lambda a, b: torch.maximum(t.bytes[a:b], t.bytes[a + 1 : b + 1]))


@pytest.mark.parametrize("short", [True, False])
def test_rows_used_after_their_sums(t, short):
    old = t.bytes.view(-1, 512) if short else t.matrix
    x = old.clone()
    t.run("x: u8[N, M]", "update x = sub(x, sum(x, dim=1, keepdim=true))", x)
    require(x, lambda a, b: old[a:b] - (old[a:b].sum(1, keepdim=True) % 256).byte())


def spread_indices(t):
    """Distinct, from the last element down, and with every other one counted from the end."""
    indices = t.arange(t.count - 1, 0, -(4099 if t.full else 7))
    indices[::2] -= t.count
    return indices


def test_gather(t):
    i, rows = spread_indices(t), torch.randperm(t.side, device=t.device)
    (y,) = t.run("x: u8[N], i: i64[K]", "y = gather(x, i, dim=0)\nreturn y", t.bytes, i)
    require(y, t.bytes[i])
    body = "y = index_select(x, i, dim=0)\nreturn y"
    (y,) = t.run("x: u8[N, M], i: i32[K]", body, t.matrix, rows.int())
    require(y, lambda a, b: t.matrix[rows[a:b]])


def test_scatter(t):
    i, x, expected = spread_indices(t), t.bytes.clone(), t.bytes.clone()
    values = ~t.bytes[i]
    body = "update x = scatter(x, i, v, dim=0, unique=true)"
    t.run("x: u8[N], i: i64[K], v: u8[K]", body, x, i, values)
    expected[i] = values
    require(x, expected)
    rows = torch.tensor([t.side - 1, 3, t.side - 1], device=t.device)
    body = "update x = index_copy(x, i, v, dim=0)"
    t.run("x: u8[N, M], i: i64[K], v: u8[K, M]", body, x.view_as(t.matrix), rows, t.matrix[:3])
    expected.view_as(t.matrix)[3], expected.view_as(t.matrix)[-1] = t.matrix[1], t.matrix[2]
    require(x, expected)


def test_iota(t):
    body = "y = cast(remainder(iota(length=N), 251), dtype=u8)\nreturn y"
    (y,) = t.run("x: u8[N]", body, t.vector)
    assert y.shape == t.vector.shape
    require(y, lambda a, b: t.arange(a, b) % 251)


def philox_bytes(blocks, seed, offset):
    """The top byte of each of the four words of each block (Salmon et al., 2011)."""
    c = [torch.full_like(blocks, offset), torch.zeros_like(blocks), blocks & WORD, blocks >> 32]
    for n in range(10):
        first, second = c[0] * 0xD2511F53, c[2] * 0xCD9E8D57
        keys = (seed + n * 0x9E3779B9) & WORD, n * 0xBB67AE85 & WORD
        c = [
            ((second >> 32) ^ c[1] ^ keys[0]) & WORD,
            second & WORD,
            ((first >> 32) ^ c[3] ^ keys[1]) & WORD,
            first & WORD,
        ]
    return torch.stack([(word >> 24).byte() for word in c], 1).view(-1)


def test_random_numbers(t):
    """They start just before element 2^34, where the count of blocks passes 2^32."""
    first = (1 << 34) - 4096
    body = (
        f"u = uniform(0.0, 256.0, shape=[N + {first}], rng_seed=s, rng_offset=k, dtype=f32)\n"
        f"y = cast(slice(u, dim=0, start={first}), dtype=u8)\nreturn y"
    )
    (y,) = t.run("x: u8[N], s: i64, k: i64", body, t.bytes, 11, 5)
    assert y.shape == t.bytes.shape

    def expected(a, b):
        return philox_bytes(t.arange(a, b) + first // 4, 11, 5).view(-1, 4)

    require(y.view(-1, 4), expected)


def test_cat_pad_and_slice(t):
    x, n = t.vector, len(t.vector)
    (y,) = t.run("x: u8[N], z: u8[M]", "y = cat(x, z)\nreturn y", x, x[5:1000])
    require(y[:n], x)
    require(y[n:], x[5:1000])
    body = "y = pad(slice(x, dim=0, start=-999, step=2), pad_widths=[N, 3], value=7)\nreturn y"
    (y,) = t.run("x: u8[N]", body, x)
    require(y[n:-3], x[-999::2])
    for edge in y[:n], y[-3:]:
        require(edge, lambda a, b: torch.full([b - a], 7, dtype=torch.uint8, device=t.device))


def test_small_view_with_huge_strides(t):
    memory, expected = t.bytes.clone(), t.bytes.clone()
    x, same = (m.as_strided((2, 33), (t.count - 100, 3)) for m in (memory, expected))
    body = "y = add(x, 1)\nupdate x = flip(x, dims=[0])\nreturn y"
    (y,) = t.run("x: u8[2, M]", body, x)
    first, second = same[0].clone(), same[1].clone()
    require(y, torch.stack([first, second]) + 1)
    same[0], same[1] = second, first
    require(memory, expected)


def test_matmul(t):
    """Sums of small integers are exact in any order."""
    width = 512 if t.full else 32
    x = t.filled([t.count // width, width], torch.bfloat16, lambda piece: piece.random_(-3, 4))
    w = t.filled([width, width], torch.bfloat16, lambda piece: piece.random_(-3, 4))
    (y,) = t.run("x: bf16[N, K], w: bf16[K, M]", "y = matmul(x, w)\nreturn y", x, w)
    assert y.shape == x.shape
    require(y, lambda a, b: (x[a:b].float() @ w.float()).bfloat16())


def test_integer_matmul(t):
    x, v = t.matrix, t.matrix[0]
    (y,) = t.run("x: u8[N, K], v: u8[K]", "y = matmul(x, v)\nreturn y", x, v)
    require(y, torch.cat([(x[a:b] * v).sum(1) % 256 for a, b in pieces(x)]))


@pytest.mark.parametrize("queries, keys", [(128, 128), (1, 1024)])
def test_attention(t, queries, keys):
    heads, depth = (8, 128) if t.full else (1, 64)
    batch = t.count // (heads * keys * depth) + 1
    data = t.filled([batch + 2, heads, keys, depth], torch.bfloat16, torch.Tensor.normal_)
    q, k, v = data[:-2, :, :queries], data[1:-1], data[2:]
    parameters = "q: bf16[B, H, Q, D], k: bf16[B, H, K, D], v: bf16[B, H, K, D]"
    (y,) = t.run(parameters, "y = attention(q, k, v, scale=0.25)\nreturn y", q, k, v)
    assert y.shape == q.shape
    for a, b in pieces(k):
        weights = (q[a:b].float() @ k[a:b].float().mT * 0.25).softmax(-1)
        require(y[a:b], weights @ v[a:b].float(), within=0.05)
