"""The ops of `fd.ops` that only move elements, and those that ask about shapes."""

from collections.abc import Iterable, Sequence

from fusewire.builder import Size, Value, size_formula
from fusewire.errors import InvalidError
from fusewire.nvfuser.datatypes import category
from fusewire.nvfuser.recording import Recorder, recorded
from fusewire.nvfuser.values import Index, Operand, Scalar, Tensor, Vector
from fusewire.nvfuser.views import Bounds, Step, joined, sliced


class Shapes(Recorder):
    def _with_axes(
        self, arg: Tensor, value: Value, axes: Iterable[int | None], *bounds: Bounds
    ) -> Tensor:
        return self._view(arg, value, Step((-1,) * value.rank, tuple(axes), bounds))

    def _spread(self, arg: Tensor, value: Value, dims: Iterable[int], sizes: list[Size]) -> Tensor:
        """`dims` says where each axis of `arg` went."""
        origins = {dim: axis for axis, dim in enumerate(dims)}
        return self._view(
            arg, value, Step(tuple(sizes), tuple(map(origins.get, range(value.rank))))
        )

    @recorded
    def shape(self, arg: Tensor) -> Vector:
        return Vector(map(self._extent, self._tensor(arg).shape))

    @recorded
    def tensor_sizes(self, arg: Tensor) -> Vector:
        return self.shape(arg)

    @recorded
    def size(self, arg: Tensor, dim: int) -> Scalar:
        return self._extent(self._tensor(arg).shape[self._axis(dim, arg.ndim)])

    @recorded
    def at(self, arg: Sequence[Scalar], index: int) -> Scalar:
        item = self._list(arg)[self._axis(index, len(arg))]
        return Scalar(self._fd, self._as(item, "i64"), None, self._size(item))

    @recorded
    def broadcast_in_dim(
        self, arg: Tensor, shape: Sequence[Index], broadcast_dims: Sequence[int]
    ) -> Tensor:
        x, sizes = self._tensor(arg), self._sizes(shape)
        dims = [self._axis(dim, len(sizes)) for dim in self._list(broadcast_dims)]
        kept = dict(zip(dims, x.shape, strict=False))
        sizes = [kept.get(axis, 1) if size == -1 else size for axis, size in enumerate(sizes)]
        value = self._b.op("broadcast_in_dim", x, shape=sizes, broadcast_dims=dims)
        return self._spread(arg, value, dims, self._sizes(shape))

    @recorded
    def broadcast(self, arg: Tensor, is_broadcast_dim: Sequence[bool]) -> Tensor:
        flags = [bool(flag) for flag in self._list(is_broadcast_dim)]
        value = self._b.op("broadcast", self._tensor(arg), is_broadcast_dim=flags)
        dims = (dim for dim, is_new in enumerate(flags) if not is_new)
        return self._spread(arg, value, dims, [-1] * value.rank)

    @recorded
    def expand(self, arg: Tensor, shape: Sequence[Index]) -> Tensor:
        value = self._b.op("expand", self._tensor(arg), shape=self._sizes(shape))
        return self._spread(
            arg, value, range(value.rank - arg.ndim, value.rank), self._sizes(shape)
        )

    @recorded
    def permute(self, arg: Tensor, dims: Sequence[int]) -> Tensor:
        value = self._b.op("permute", self._tensor(arg), dims=self._ints(dims))
        return self._with_axes(arg, value, (self._axis(dim, value.rank) for dim in dims))

    @recorded
    def stride_order(self, arg: Tensor, stride_order: Sequence[int]) -> Tensor:
        x, order = self._tensor(arg), self._ints(stride_order)
        if not order:
            return self._view(arg, x)
        value = self._b.op("stride_order", x, stride_order=order)
        places = tuple(self._axis(place, x.rank) for place in order)
        return self._view(arg, value, Step((-1,) * x.rank, tuple(range(x.rank)), (), places))

    @recorded
    def reshape(self, arg: Tensor, new_shape: Sequence[Index], *newer: Sequence[Index]) -> Tensor:
        """An old script passes the original shape first."""
        x, sizes = self._tensor(arg), self._sizes((new_shape, *newer)[-1])
        value = self._b.op("reshape", x, shape=sizes)
        return self._view(arg, value, Step(tuple(sizes), None))

    @recorded
    def squeeze(self, arg: Tensor, dims: Sequence[int], squeeze_expanded: bool = False) -> Tensor:
        x, expanded = self._tensor(arg), bool(squeeze_expanded)
        value = self._b.op("squeeze", x, dims=self._ints(dims), squeeze_expanded=expanded)
        gone = sorted(self._axis(dim, x.rank) for dim in dims)
        firsts = (Bounds(axis, 0, 1) for axis in gone if expanded)
        return self._with_axes(arg, value, (a for a in range(x.rank) if a not in gone), *firsts)

    @recorded
    def slice(
        self,
        arg: Tensor,
        start_indices: Sequence[Index],
        end_indices: Sequence[Index],
        strides: Sequence[Index] | None = None,
        manual_normalization: bool = False,
    ) -> Tensor:
        x, starts, ends = self._tensor(arg), self._sizes(start_indices), self._sizes(end_indices)
        steps = [1] * x.rank if strides is None else self._sizes(strides)
        if not len(starts) == len(ends) == len(steps) == x.rank:
            raise InvalidError(f"the indices and strides need one entry for each of {x.rank} axes")
        bounds: tuple[Bounds, ...] = ()
        for dim, (start, end, step) in enumerate(
            zip(start_indices, end_indices, steps, strict=True)
        ):
            if isinstance(step, int) and step != 1:
                raise InvalidError(f"all strides must be 1, and not {step}")
            if isinstance(start, int) and (start < 0 or (isinstance(end, int) and end < start)):
                raise InvalidError(f"axis {dim} needs 0 <= start <= end, but has {start} and {end}")
            if isinstance(step, str):  # so that each call checks it
                self._b.op("squeeze", self._b.op("iota", length=step), dims=[0])
            stop = None if ends[dim] == x.shape[dim] else ends[dim]
            if (starts[dim], stop) != (0, None):
                bounds += (Bounds(dim, starts[dim], stop),)
        if not bounds:
            return self._view(arg, x)
        # Adjacent slices are joined, so that a chain of them nests neither views nor sizes.
        base, outer, axes = arg._base, arg._step, tuple(range(x.rank))
        both = joined(outer.bounds, bounds) if outer and outer.bounds else None
        if both and base and base.ndim == x.rank:  # as only a slice keeps the rank
            view = self._with_axes(base, sliced(self._b, base._value, both), axes, *both)
            view._unjoined = arg, Step((-1,) * x.rank, axes, bounds)
            return view
        return self._with_axes(arg, sliced(self._b, x, bounds), axes, *bounds)

    @recorded
    def select(self, arg: Tensor, index: Index, dim: int) -> Tensor:
        x = self._tensor(arg)
        axis, at = self._axis(dim, x.rank), self._size(index)
        if isinstance(at, str):  # so that each call checks it: a slice would clamp it
            self._b.op("iota", length=size_formula("{0} + {1}", at, x.shape[axis]))
        kept = (a for a in range(x.rank) if a != axis)
        bounds = Bounds(axis, at, None), Bounds(axis, 0, 1)
        return self._with_axes(arg, self._b.select(x, axis, at), kept, *bounds)

    @recorded
    def cat(self, tensors: Sequence[Tensor], dim: int = 0, manual_padding: bool = False) -> Tensor:
        """With `manual_padding` the pieces already have the result's shape, and zeros elsewhere."""
        pieces = [self._tensor(piece) for piece in self._list(tensors)]
        if not manual_padding or not pieces:
            return self._wrap(self._b.op("cat", *pieces, dim=self._int(dim)))
        total = pieces[0]
        for piece in pieces[1:]:
            total = self._b.op("add", total, piece)
        return self._wrap(total)

    @recorded
    def pad(self, arg: Tensor, pad_widths: Sequence[Index], value: Operand | None = None) -> Tensor:
        x = self._tensor(arg)
        if value is not None and category(self._dtype(value)) > category(x.dtype):
            raise InvalidError(f"a value of {self._dtype(value)} cannot fill a tensor of {x.dtype}")
        fill = self._as(0 if value is None else value, x.dtype)
        return self._wrap(self._b.op("pad", x, fill, pad_widths=self._sizes(pad_widths)))

    @recorded
    def triu(self, arg: Tensor, diagonal: Index = 0) -> Tensor:
        offset: Size = self._size(diagonal)
        return self._wrap(self._b.op("triu", self._tensor(arg), diagonal=offset))
