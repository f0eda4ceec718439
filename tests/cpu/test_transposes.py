"""Transposes at sizes that take each edge of square, with ragged ends."""

import numpy as np
import pytest

import fusewire

DTYPES = {"bool": np.bool_, "f16": np.float16, "f32": np.float32, "i64": np.int64}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("side", [23, 77, 301])
def test_a_result_and_an_update(dtype, side):
    fusion = fusewire.parse(f"""
        fusion turned(a: {dtype}[M, N], b: {dtype}[N, M], c: {dtype}[M, M]) {{
          out = maximum(permute(a, dims=[1, 0]), b)
          update c = minimum(permute(c, dims=[1, 0]), c)
          return out
        }}""")
    random = np.random.default_rng(side)
    shapes = [(side, side + 6), (side + 6, side), (side, side)]
    a, b, c = (random.integers(0, 4, shape).astype(DTYPES[dtype]) for shape in shapes)
    updated = np.minimum(c.T, c)
    (out,) = fusion.execute([a, b, c], device="cpu")
    np.testing.assert_array_equal(out, np.maximum(a.T, b))
    np.testing.assert_array_equal(c, updated)
