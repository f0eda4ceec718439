"""nvFuser's dtypes, and its rules of promotion."""

import enum
from collections.abc import Iterable
from typing import Any

from fusewire.dtypes import DTYPES, FLOATS, NARROW_FLOATS, UNSIGNED
from fusewire.errors import InvalidError, UnsupportedError


class DataType(enum.Enum):
    """Each value is PyTorch's name for it. Int8, Int16 and UInt8 to UInt32 are extras."""

    Double = "float64"
    Float = "float32"
    Half = "float16"
    BFloat16 = "bfloat16"
    Int = "int64"
    Int32 = "int32"
    Int16 = "int16"
    Int8 = "int8"
    UInt8 = "uint8"
    UInt16 = "uint16"
    UInt32 = "uint32"
    Bool = "bool"
    Index = "index"
    UInt64 = "uint64"
    ComplexFloat = "complex64"
    ComplexDouble = "complex128"
    Float8_e4m3fn = "float8_e4m3fn"
    Float8_e5m2 = "float8_e5m2"
    Float8_e8m0fnu = "float8_e8m0fnu"
    Float4_e2m1fn = "float4_e2m1fn"
    Float4_e2m1fn_x2 = "float4_e2m1fn_x2"
    Null = "null"

    def __repr__(self) -> str:
        return f"DataType.{self.name}"


BY_NAME = {name: DataType(dtype.common_name) for name, dtype in DTYPES.items()}
NAMES = {kind: name for name, kind in BY_NAME.items()} | {DataType.Index: "i64"}


def dtype_name(kind: DataType | None, otherwise: str | None = None) -> str:
    """In the text form. `otherwise` stands for Null."""
    if otherwise and (kind is None or kind is DataType.Null):
        return otherwise
    if not isinstance(kind, DataType) or kind is DataType.Null:
        raise InvalidError(f"expected a DataType, and not {kind!r}")
    if kind not in NAMES:
        raise UnsupportedError(f"Fusewire does not support {kind!r}")
    return NAMES[kind]


def python_scalar_to_nvfuser_dtype(number: Any) -> DataType:
    kinds = {bool: DataType.Bool, int: DataType.Int, float: DataType.Double}
    for base, kind in (*kinds.items(), (complex, DataType.ComplexDouble)):
        if isinstance(number, base) or number is base:
            return kind
    raise InvalidError(f"expected a tensor, a scalar or a number, and not {number!r}")


def torch_dtype_to_nvfuser_dtype(dtype: Any) -> DataType:
    """It also takes Python's types of number."""
    if dtype in (bool, int, float, complex):
        return python_scalar_to_nvfuser_dtype(dtype)
    return DataType(str(dtype).removeprefix("torch."))


def category(dtype: str) -> int:
    return 2 if dtype in FLOATS else int(dtype != "bool")


def promote_pair(a: str, b: str) -> str:
    if a == b or category(a) != category(b):
        return max(a, b, key=category)
    if a in NARROW_FLOATS and b in NARROW_FLOATS:
        return "f32"
    if (a in UNSIGNED) == (b in UNSIGNED):
        return max(a, b, key=lambda name: DTYPES[name].size)
    if "u64" in (a, b):
        raise InvalidError(f"no dtype holds both {BY_NAME[a]!r} and {BY_NAME[b]!r}; cast one")
    return f"i{max(DTYPES[name].size * (16 if name in UNSIGNED else 8) for name in (a, b))}"


def promote(operands: Iterable[tuple[int, str]]) -> str:
    """Each operand is a tier and a dtype. A lower tier counts only if its category is higher."""
    by_tier: dict[int, str] = {}
    for tier, dtype in operands:
        by_tier[tier] = promote_pair(by_tier.get(tier, dtype), dtype)
    return max((by_tier[tier] for tier in sorted(by_tier, reverse=True)), key=category)
