"""Times matrix products with awkward sides on a GPU, beside torch.matmul and beside our own time
for the nearest shape whose sides are multiples of 8. It checks values against a wider product.

usage: python bench/products.py, with the package installed or on PYTHONPATH
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from method import markdown, rotated, seconds_per_call
from torch import Tensor

import fusewire

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "f64": torch.float64}
WARM_SECONDS = 0.02
CHECKED_ROWS = 64  # at each end


class Product(NamedTuple):
    dtype: str
    rows: int
    depth: int
    columns: int
    forms: str  # of the two operands: N is row-major, and T is transposed
    batch: int = 1
    bias: bool = False

    def aligned(self) -> "Product":
        """A side of less than 8 stays, since it would be another kind of product."""
        rows, depth, columns = (
            side if side < 8 else round(side / 8) * 8
            for side in (self.rows, self.depth, self.columns)
        )
        return self._replace(rows=rows, depth=depth, columns=columns)

    def make_inputs(self) -> list[Tensor]:
        def random(*shape: int) -> Tensor:
            return torch.randn(shape, dtype=DTYPES[self.dtype], device="cuda")

        def matrices(form: str, rows: int, columns: int) -> Tensor:
            if form == "T":
                return random(self.batch, columns, rows).mT
            return random(self.batch, rows, columns)

        a = matrices(self.forms[0], self.rows, self.depth)
        b = matrices(self.forms[1], self.depth, self.columns)
        return [a, b, random(self.columns)] if self.bias else [a, b]

    def compile(self) -> Callable[..., Tensor]:
        inputs = f"a: {self.dtype}[B, M, K], b: {self.dtype}[B, K, N]"
        inputs += f", c: {self.dtype}[N]" * self.bias
        line = f"y = matmul(a, b{', c' * self.bias})"
        fusion = fusewire.parse(f"fusion product({inputs}) {{\n  {line}\n  return y\n}}\n")

        def call(*tensors: Tensor) -> Tensor:
            result: Tensor = fusion.execute(tensors)[0]
            return result

        return call


PRODUCTS = [
    # The last layer of GPT-2, forward and backward.
    Product("bf16", 8192, 768, 50257, "NT"),
    Product("bf16", 8192, 50257, 768, "NN"),
    Product("bf16", 50257, 8192, 768, "TN"),
    # Too few rows to pay for a copy of the weights.
    Product("bf16", 1, 768, 50257, "NT"),
    Product("bf16", 16, 768, 50257, "NT"),
    Product("bf16", 1, 768, 50257, "NN"),
    Product("bf16", 16, 768, 50257, "NN"),
    # Few sums, and long ones.
    Product("bf16", 1, 50257, 768, "NN"),
    Product("bf16", 64, 50257, 768, "NN"),
    Product("bf16", 8, 50257, 768, "NT", bias=True),
    Product("bf16", 7, 50257, 768, "TN"),
    Product("bf16", 768, 50257, 1, "NN"),
    Product("bf16", 64, 2047, 64, "NN"),
    Product("bf16", 64, 511, 64, "NN"),
    Product("f32", 64, 50257, 768, "NN"),
    # Near the point at which copies begin to pay.
    Product("bf16", 64, 768, 50257, "NN"),
    Product("bf16", 256, 768, 50257, "NN"),
    Product("f16", 511, 511, 511, "NN"),
    Product("f16", 767, 767, 767, "NN"),
    Product("f16", 1004, 1004, 1004, "NN"),
    Product("f16", 4096, 768, 30522, "NT", bias=True),
    Product("f16", 4095, 4097, 4099, "TT", bias=True),
    Product("f16", 4095, 4097, 4099, "NN"),
    Product("bf16", 1025, 1023, 1027, "NN", batch=16),
    Product("bf16", 197, 64, 197, "NT", batch=768),
    Product("f32", 2047, 2049, 2051, "NT", bias=True),
    Product("f64", 2047, 2049, 2051, "NN"),
]


def eager(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return a @ b if bias is None else torch.addmm(bias, a[0], b[0])


def require_right(product: Product, result: Tensor, inputs: list[Tensor]) -> None:
    """Within one rounding of the result, and the error of a long sum."""
    a, b, *bias = inputs
    for rows in (slice(CHECKED_ROWS), slice(-CHECKED_ROWS, None)):
        exact = sum(bias, start=a[:, rows].double() @ b.double())
        summed = torch.finfo(torch.promote_types(result.dtype, torch.float32)).eps
        allowed = torch.finfo(result.dtype).eps * exact.abs() + 16 * summed * product.depth
        if not ((result[:, rows] - exact).abs() <= allowed).all():
            sys.exit(f"{product} is wrong")


def measure(product: Product) -> list[object]:
    ours, copies = product.compile(), rotated(product.make_inputs)
    require_right(product, ours(*copies[0]), list(copies[0]))
    times = [seconds_per_call(function, copies, WARM_SECONDS) for function in (ours, eager)]
    times.append(seconds_per_call(ours, rotated(product.aligned().make_inputs), WARM_SECONDS))
    sides = f"{product.batch} x {product.rows} x {product.depth} x {product.columns}"
    kind = f"{product.dtype} {product.forms}{', bias' * product.bias}"
    return [sides, kind, *(f"{1e6 * seconds:.0f} us" for seconds in times)]


if __name__ == "__main__":
    heading = ["Batch, rows, depth, columns", "Kind", "Fusewire", "torch.matmul", "Aligned"]
    print(markdown(heading, [measure(product) for product in PRODUCTS]))
