"""`fd.ops.sdpfa_fwd`."""

import math
from collections.abc import Sequence
from typing import Any

from fusewire.builder import Size, Value, size_product
from fusewire.dtypes import FLOATS, widened
from fusewire.errors import InvalidError, UnsupportedError
from fusewire.nvfuser.recording import Recorder, plain_number, recorded
from fusewire.nvfuser.values import Operand, Recorded, Scalar, Tensor


class Attention(Recorder):
    def _setting(self, given: Operand | None) -> Any:
        """As a number or None, unless the fusion computes it."""
        if not isinstance(given, Recorded):
            if given is not None:
                self._dtype(given)
            return plain_number(given)
        self._own(given)
        if isinstance(given, Scalar) and given._position is not None:
            return self._fd._value_of_input(given._position)
        return (
            given._constant if isinstance(given, Scalar) and given._constant is not None else given
        )

    def _with_batch(self, x: Value, batch: Sequence[Size]) -> Value:
        """Broadcast along the axes of the batch that are 1."""
        sizes = [whole if own == 1 else own for own, whole in zip(x.shape, batch, strict=False)]
        return self._b.expand(x, [*sizes, *x.shape[-3:]])

    def _batched(self, x: Value, batch: Sequence[Size]) -> Value:
        """With one axis in place of all but the last three."""
        if len(batch) == 1 or x.rank <= 3:
            return x
        rest = x.shape[-3:]
        return self._b.reshape(self._b.expand(x, [*batch, *rest]), [size_product(batch), *rest])

    def _bias_and_mask(self, bias: Any, mask: Any, dtype: str) -> Value | None:
        keeps = None if mask is None else self._tensor(mask)
        if keeps and keeps.dtype != "bool":
            raise InvalidError(f"the mask must be Bool, and is {mask!r}; pass floats as the bias")
        if bias is None:
            return keeps
        added = self._tensor(bias)
        if added.dtype not in FLOATS:
            raise InvalidError(f"the bias must hold floats, and is {bias!r}")
        added = added if added.dtype == dtype else self._b.cast(added, widened(dtype))
        hidden = self._b.constant(-math.inf, added.dtype)
        return self._b.op("where", keeps, added, hidden) if keeps else added

    @recorded
    def sdpfa_fwd(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        bias: Operand | None = None,
        mask: Operand | None = None,
        dropout_p: Operand | None = None,
        is_causal: Operand | None = None,
        scale: Operand | None = None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The result, the log-sum-exp, and a seed and an offset that are zeros.

        Older scripts have `dropout_p, is_causal, scale` right after `value`.
        """
        if any(x is not None and not isinstance(x, Tensor) for x in (bias, mask)):
            pairs = (bias, None), (mask, is_causal), (dropout_p, scale)
            if any(old is not None and new is not None for old, new in pairs):
                raise InvalidError("the bias and the mask must be tensors")
            dropout_p, is_causal, scale = (new if old is None else old for old, new in pairs)
            bias = mask = None
        dropout, causal, factor = map(self._setting, (dropout_p, is_causal, scale))
        if isinstance(dropout, Recorded) or isinstance(causal, Recorded):
            raise UnsupportedError("dropout_p and is_causal must be constants or scalar inputs")
        if dropout:
            raise UnsupportedError(f"Fusewire does not support dropout, and dropout_p is {dropout}")

        b, operands = self._b, [self._tensor(x) for x in (query, key, value)]
        dtype, batch = operands[0].dtype, operands[0].shape[:-3]
        if not batch or any((x.rank, x.dtype) != (query.ndim, dtype) for x in operands):
            raise InvalidError(
                f"{query!r}, {key!r} and {value!r} need one dtype, and one rank of 4 or more"
            )
        operands = [self._with_batch(x, batch) for x in operands]
        if isinstance(factor, Scalar | Tensor):
            if factor._value.rank > 0:
                raise InvalidError(f"the scale must be a scalar, and is {factor!r}")
            # Scaling a half would round it.
            q, k, v = (b.cast(x, widened(dtype)) for x in operands)
            operands, factor = [b.op("mul", q, self._as(factor, q.dtype)), k, v], 1
        if extra := self._bias_and_mask(bias, mask, operands[0].dtype):
            operands.append(extra)
        options = {
            "causal": "top_left" if causal else None,
            "scale": None if factor is None else float(factor),
        }
        flat = (self._batched(x, batch) for x in operands)
        result, lse = b.several(2, "attention", *flat, **options, lse=True)
        if len(batch) > 1:
            result, lse = (b.reshape(x, [*batch, *x.shape[1:]]) for x in (result, lse))
        zero = b.constant(0, "i64")
        made = b.cast(result, dtype), b.cast(lse, "f32"), b.expand(zero, [2]), zero
        output, logsumexp, seed, offset = map(self._wrap, made)
        return output, logsumexp, seed, offset
