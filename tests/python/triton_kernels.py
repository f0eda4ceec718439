"""Triton kernels whose PTX checks the simulator. Results go to plain pointers."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell


@triton.jit
def matmul(a, b, c, DEPTH: tl.constexpr, SPECIALIZE: tl.constexpr):
    """Here, in `chain` and in `attention` the inputs are TMA descriptors."""
    rows: tl.constexpr = a.block_shape[0]
    step: tl.constexpr = a.block_shape[1]
    columns: tl.constexpr = b.block_shape[1]
    first = tl.program_id(0) * rows
    total = tl.zeros((rows, columns), tl.float32)
    for k in tl.range(0, DEPTH, step, warp_specialize=SPECIALIZE):
        total = tl.dot(a.load([first, k]), b.load([k, 0]), total)
    store_rows(c, first, total)


@triton.jit
def pointer_matmul(
    at, b, c, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, STEP: tl.constexpr
):
    """The transpose of `at`, times `b`."""
    m, n, k = tl.arange(0, ROWS), tl.arange(0, COLUMNS), tl.arange(0, STEP)
    total = tl.zeros((ROWS, COLUMNS), c.dtype.element_ty)
    for start in range(0, DEPTH, STEP):
        left = tl.load(at + (start + k[None, :]) * ROWS + m[:, None])
        right = tl.load(b + (start + k[:, None]) * COLUMNS + n[None, :])
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    store_rows(c, 0, total)


@triton.jit
def chain(q, k, v, out):
    scores = tl.dot(q.load([0, 0]), k.load([0, 0]).T)
    store_rows(out, 0, tl.dot(scores.to(q.dtype), v.load([0, 0])))


@triton.jit
def attention(q, k, v, out, KEYS: tl.constexpr, SCALE: tl.constexpr, SPECIALIZE: tl.constexpr):
    """SCALE includes the factor log2(e)."""
    rows: tl.constexpr = q.block_shape[0]
    head: tl.constexpr = q.block_shape[1]
    step: tl.constexpr = k.block_shape[0]
    first = tl.program_id(0) * rows
    queries = q.load([first, 0])
    peak = tl.full((rows,), -float("inf"), tl.float32)
    weight = tl.zeros((rows,), tl.float32)
    total = tl.zeros((rows, head), tl.float32)
    for key in tl.range(0, KEYS, step, warp_specialize=SPECIALIZE):
        scores = tl.dot(queries, k.load([key, 0]).T) * SCALE
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        terms = tl.exp2(scores - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        weight = weight * decay + tl.sum(terms, 1)
        total = tl.dot(terms.to(q.dtype), v.load([key, 0]), total * decay[:, None])
        peak = new_peak
    store_rows(out, first, total / weight[:, None])


@triton.jit
def store_rows(out, first, tile):
    rows = first + tl.arange(0, tile.shape[0])
    tl.store(out + rows[:, None] * tile.shape[1] + tl.arange(0, tile.shape[1])[None, :], tile)


@gluon.jit
def offsets_in(layout: gl.constexpr):
    rows = gl.arange(0, 128, gl.SliceLayout(1, layout))
    return rows[:, None] * 32 + gl.arange(0, 32, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def pass_through(source, target, STORED: gl.constexpr, LOADED: gl.constexpr):
    element: gl.constexpr = source.dtype.element_ty
    one_to_a_cell: gl.constexpr = blackwell.TensorMemoryLayout(
        (128, 32), 32 // element.primitive_bitwidth
    )
    cells = blackwell.allocate_tensor_memory(element, (128, 32), one_to_a_cell)
    stored: gl.constexpr = cells.get_reg_layout(instr_variant=STORED)
    loaded: gl.constexpr = cells.get_reg_layout(instr_variant=LOADED)
    cells.store(gl.load(source + offsets_in(stored)))
    gl.store(target + offsets_in(loaded), cells.load(loaded))


@gluon.jit
def change_shapes(x, there, back, SHAPE: gl.constexpr):
    """Copies 128 by 32 elements through tensor memory, from SHAPE to 32x32b and the other way."""
    pass_through(x, there, SHAPE, "32x32b")
    pass_through(x, back, "32x32b", SHAPE)
