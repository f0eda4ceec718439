"""`fd.ops`: the ops that take or give indices. As in nvFuser, `dim` comes last."""

from fusewire.errors import InvalidError, UnsupportedError
from fusewire.nvfuser.recording import Recorder, recorded
from fusewire.nvfuser.values import Index, Operand, Tensor


class Indexing(Recorder):
    def _read(self, op: str, arg: Tensor, index: Tensor, dim: int) -> Tensor:
        operands = self._tensor(arg), self._tensor(index)
        return self._wrap(self._b.op(op, *operands, dim=self._int(dim)))

    def _write(
        self, op: str, arg: Tensor, index: Tensor, src: Operand, dim: int, unique: bool
    ) -> Tensor:
        x = self._tensor(arg)
        source = self._tensor(src) if isinstance(src, Tensor) else self._as(src, x.dtype)
        options = {"dim": self._int(dim), "unique": bool(unique)}
        return self._wrap(self._b.op(op, x, self._tensor(index), source, **options))

    @recorded
    def index_select(self, arg: Tensor, index: Tensor, dim: int) -> Tensor:
        if self._tensor(index).rank != 1:
            raise InvalidError(f"the index must have rank 1, and has {index.ndim}")
        return self._read("index_select", arg, index, dim)

    @recorded
    def gather(self, arg: Tensor, index: Tensor, dim: int) -> Tensor:
        return self._read("gather", arg, index, dim)

    @recorded
    def take_along_axis(self, arg: Tensor, index: Tensor, dim: int) -> Tensor:
        return self._read("take_along_axis", arg, index, dim)

    @recorded
    def embedding_fwd(
        self,
        input: Tensor,
        weight: Tensor,
        padding_idx: Operand | None = None,
        max_norm: Operand | None = None,
        norm_type: Operand | None = None,
        scale_grad_by_freq: Operand | None = None,
        sparse: Operand | None = None,
    ) -> Tensor:
        """But for `max_norm`, the options matter only to a backward pass."""
        if max_norm is not None:
            raise UnsupportedError("Fusewire does not support max_norm")
        return self._wrap(self._b.op("embedding", self._tensor(input), self._tensor(weight)))

    @recorded
    def embedding(self, input: Tensor, weight: Tensor) -> Tensor:
        return self.embedding_fwd(input, weight)

    @recorded
    def scatter(
        self, arg: Tensor, index: Tensor, src: Operand, dim: int, unique: bool = False
    ) -> Tensor:
        return self._write("scatter", arg, index, src, dim, unique)

    @recorded
    def index_put_accumulate(self, acc: Tensor, index: Tensor, value: Tensor) -> Tensor:
        line = self._b.reshape(self._tensor(index), [-1])
        return self._wrap(
            self._b.op("index_add", self._tensor(acc), line, self._tensor(value), dim=0)
        )

    @recorded
    def argsort(
        self, arg: Tensor, dim: int, descending: bool = False, stable: bool = False
    ) -> Tensor:
        options = {"dim": self._int(dim), "descending": bool(descending)}
        return self._wrap(self._b.several(2, "sort", self._tensor(arg), **options)[1])

    @recorded
    def topk(
        self, arg: Tensor, k: Index, dim: int = -1, largest: bool = True, sorted: bool = False
    ) -> tuple[Tensor, Tensor]:
        options = {"k": self._size(k), "dim": self._int(dim), "largest": bool(largest)}
        values, indices = self._b.several(2, "topk", self._tensor(arg), **options)
        return self._wrap(values), self._wrap(indices)

    @recorded
    def index_copy(
        self, arg: Tensor, index: Tensor, src: Operand, dim: int, unique: bool = False
    ) -> Tensor:
        return self._write("index_copy", arg, index, src, dim, unique)
