"""`fd.ops`: sources, reductions, scans and products, with the other groups mixed in."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from fusewire.builder import Size, Value, size_product
from fusewire.dtypes import FLOATS, NARROW_FLOATS, widened
from fusewire.errors import InvalidError, UnsupportedError
from fusewire.nvfuser.attention import Attention
from fusewire.nvfuser.datatypes import DataType, dtype_name
from fusewire.nvfuser.indexing import Indexing
from fusewire.nvfuser.pointwise import Pointwise, named
from fusewire.nvfuser.recording import recorded
from fusewire.nvfuser.shapes import Shapes
from fusewire.nvfuser.values import Index, Operand, Tensor

if TYPE_CHECKING:
    from fusewire.nvfuser.definition import FusionDefinition

Axes = Sequence[int] | int | None

UNSUPPORTED = {
    "complex numbers": "complex imag",
    "8- and 4-bit floats": "cutlass_nvfp4_grouped_mm nv_block_quantize nv_grouped_block_quantize "
    "preprocess_grouped_matmul_input_sf scaled_mm grouped_mm",
    "the backward pass of attention": "sdpfa_bwd",
}


def reduction(op: str) -> Callable[..., Any]:
    def apply(
        self: "Ops",
        arg: Tensor,
        dims: Axes = None,
        keepdim: bool = False,
        dtype: DataType = DataType.Null,
        *,
        dim: Axes = None,
    ) -> Tensor:
        x = self._tensor(arg)
        if op in ("sum", "prod"):
            x = self._b.cast(x, dtype_name(dtype, x.dtype if x.dtype in FLOATS else "i64"))
        elif dtype is not DataType.Null:
            raise InvalidError(f"it takes no dtype, and has {dtype!r}")
        folded = {"sum": "max", "prod": "min"}.get(op, op) if x.dtype == "bool" else op
        axes = self._axes(dims if dim is None else dim, x)
        return self._wrap(self._b.op(folded, x, dims=axes, keepdim=bool(keepdim)))

    return named(op, apply)


def scan(op: str) -> Callable[..., Any]:
    def apply(self: "Ops", arg: Tensor, dim: int) -> Tensor:
        x = self._tensor(arg)
        axis = self._axis(dim, max(x.rank, 1))
        scanned = {"cumsum": "cummax", "cumprod": "cummin"}.get(op, op) if x.dtype == "bool" else op
        return self._wrap(self._b.op(scanned, x, dim=axis) if x.rank else self._b.op("set", x))

    return named(op, apply)


class Ops(Pointwise, Shapes, Indexing, Attention):
    def __init__(self, fd: "FusionDefinition") -> None:
        self._fd = fd

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        for group, names in UNSUPPORTED.items():
            if name in names.split():
                message = f"{name}: Fusewire does not support {group}"
                break
        else:
            raise AttributeError(f"fd.ops has no op '{name}'")

        def refuse(*arguments: object, **options: object) -> NoReturn:
            raise UnsupportedError(message)

        return refuse

    # Sources

    @recorded
    def full(self, shape: Sequence[Index], fill_value: Operand, dtype: DataType) -> Tensor:
        value = self._as(fill_value, dtype_name(dtype, self._dtype(fill_value)))
        return self._wrap(self._b.op("expand", value, shape=self._sizes(shape)))

    @recorded
    def iota(
        self,
        length: Index,
        start: Operand | None = None,
        step: Operand | None = None,
        dtype: DataType = DataType.Int,
    ) -> Tensor:
        name = dtype_name(dtype, "i64")
        bounds = [0 if start is None else start, 1 if step is None else step]
        if name not in FLOATS and self._promoted(bounds) in FLOATS:
            raise InvalidError(f"the start and the step must be integers for {dtype!r}")
        count = self._b.op("size", self._size(length))
        values = (self._as(bound, widened(name)) for bound in bounds)
        return self._wrap(self._b.op("iota", count, *values, dtype=name))

    def _draw(
        self,
        op: str,
        bounds: Sequence[Operand],
        shape: Sequence[Size],
        stream: Sequence[Operand | None],
        dtype: str,
    ) -> Tensor:
        given = [self._as(part, "i64") for part in stream if part is not None]
        if len(given) == 1:
            raise InvalidError("rng_seed and rng_offset come together or not at all")
        if dtype not in FLOATS:
            raise InvalidError(f"it gives floats, not {dtype}")
        values = [self._as(bound, widened(dtype)) for bound in bounds]
        values += given or self._b.random_stream()
        return self._wrap(self._b.op(op, *values, shape=shape, dtype=dtype))

    @recorded
    def uniform(
        self,
        minval: Operand,
        maxval: Operand,
        shape: Sequence[Index],
        dtype: DataType = DataType.Float,
        *,
        rng_seed: Operand | None = None,
        rng_offset: Operand | None = None,
    ) -> Tensor:
        stream = rng_seed, rng_offset
        return self._draw(
            "uniform", [minval, maxval], self._sizes(shape), stream, dtype_name(dtype)
        )

    @recorded
    def normal(
        self,
        mean: Operand,
        std: Operand,
        shape: Sequence[Index],
        dtype: DataType = DataType.Float,
        *,
        rng_seed: Operand | None = None,
        rng_offset: Operand | None = None,
    ) -> Tensor:
        stream = rng_seed, rng_offset
        return self._draw("normal", [mean, std], self._sizes(shape), stream, dtype_name(dtype))

    @recorded
    def rand_like(
        self, arg: Tensor, rng_seed: Operand | None = None, rng_offset: Operand | None = None
    ) -> Tensor:
        x = self._tensor(arg)
        return self._draw("uniform", [0, 1], x.shape, [rng_seed, rng_offset], x.dtype)

    @recorded
    def randn_like(
        self, arg: Tensor, rng_seed: Operand | None = None, rng_offset: Operand | None = None
    ) -> Tensor:
        x = self._tensor(arg)
        return self._draw("normal", [0, 1], x.shape, [rng_seed, rng_offset], x.dtype)

    # Reductions

    def _axes(self, dims: Axes, x: Value) -> list[int] | None:
        if dims is None:
            return None
        axes = self._ints(dims) if isinstance(dims, Sequence) else [self._int(dims)]
        return None if x.rank == 0 and axes in ([], [0], [-1]) else axes

    sum, prod, max, min = map(reduction, ("sum", "prod", "max", "min"))
    cumsum, cumprod, cummax, cummin = map(scan, ("cumsum", "cumprod", "cummax", "cummin"))

    def _statistics(
        self, op: str, count: int, arg: Tensor, dims: Axes, **rest: Any
    ) -> list[Tensor]:
        x = self._tensor(arg)
        made = self._b.several(count, op, x, dims=self._axes(dims, x), **rest)
        return [self._wrap(value) for value in made]

    @recorded
    def var(
        self, arg: Tensor, dims: Axes = None, correction: float = 1, keepdim: bool = False
    ) -> Tensor:
        options = {"correction": float(correction), "keepdim": bool(keepdim)}
        return self._statistics("var", 1, arg, dims, **options)[0]

    @recorded
    def var_mean(
        self, arg: Tensor, dims: Axes = None, correction: float = 1, keepdim: bool = False
    ) -> tuple[Tensor, ...]:
        if self._tensor(arg).dtype in NARROW_FLOATS:
            raise InvalidError("it takes no half types; cast the operand to Float first")
        options = {"correction": float(correction), "keepdim": bool(keepdim)}
        return tuple(self._statistics("var_mean", 2, arg, dims, **options))

    @recorded
    def welford(self, arg: Tensor, dims: Axes = None) -> tuple[Tensor, ...]:
        return tuple(self._statistics("welford", 3, arg, dims))

    @recorded
    def batch_norm(
        self,
        arg: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        momentum: Operand,
        eps: Operand,
        training: bool,
        channels_last: bool = False,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The result, the mean and the inverse deviation. Training updates running statistics."""
        b = self._b
        x = b.cast(self._tensor(arg), widened(self._dtype(arg)))
        channel = self._axis(-1 if channels_last else 1, x.rank)
        others = [axis for axis in range(x.rank) if axis != channel]

        def spread(value: Value) -> Value:
            return b.op("broadcast", value, is_broadcast_dim=[a != channel for a in range(x.rank)])

        if training:
            var, mean = b.several(2, "var_mean", x, dims=others, correction=0)
            count = b.cast(b.op("size", size_product(x.shape[a] for a in others)), x.dtype)
            unbiased = b.op("mul", var, b.op("div", count, b.op("sub", count, 1)))
            for running, new in (running_mean, mean), (running_var, unbiased):
                if running is not None:
                    moved = self._as(running, x.dtype), new, self._as(momentum, x.dtype)
                    self._fd._update(self._wrap(b.op("lerp", *moved)), running)
        elif running_mean is None or running_var is None:
            raise InvalidError("without training it needs the running statistics")
        else:
            mean, var = self._as(running_mean, x.dtype), self._as(running_var, x.dtype)
        inverse = b.op("rsqrt", b.op("add", var, self._as(eps, x.dtype)))
        y = b.op("mul", b.op("sub", x, spread(mean)), spread(inverse))
        for op, operand in ("mul", weight), ("add", bias):
            y = y if operand is None else b.op(op, y, spread(self._as(operand, x.dtype)))
        return self._wrap(y), self._wrap(mean), self._wrap(inverse)

    # Products

    @recorded
    def matmul(self, arg1: Tensor, arg2: Tensor) -> Tensor:
        return self._wrap(self._b.op("matmul", self._tensor(arg1), self._tensor(arg2)))

    @recorded
    def linear(self, arg1: Tensor, arg2: Tensor, bias: Tensor | None = None) -> Tensor:
        x, weight = self._tensor(arg1), self._tensor(arg2)
        if bias is None:
            return self._wrap(self._b.op("linear", x, weight))
        row = self._b.expand(self._tensor(bias), weight.shape[:1] if weight.rank == 2 else [1])
        return self._wrap(self._b.op("linear", x, weight, row))
