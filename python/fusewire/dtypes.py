"""The dtypes, by their names in the text form."""

from typing import NamedTuple


class DType(NamedTuple):
    code: int  # DLPack's
    size: int
    common_name: str  # in NumPy and PyTorch

    @property
    def key(self) -> int:
        """What the extension module calls it."""
        return self.code * 32 + self.size


DTYPES = {
    "bool": DType(6, 1, "bool"),
    "u8": DType(1, 1, "uint8"),
    "i8": DType(0, 1, "int8"),
    "i16": DType(0, 2, "int16"),
    "i32": DType(0, 4, "int32"),
    "i64": DType(0, 8, "int64"),
    "f16": DType(2, 2, "float16"),
    "bf16": DType(4, 2, "bfloat16"),
    "f32": DType(2, 4, "float32"),
    "f64": DType(2, 8, "float64"),
}
BY_KEY = {dtype.key: name for name, dtype in DTYPES.items()}
BY_COMMON_NAME = {dtype.common_name: name for name, dtype in DTYPES.items()}
HALVES = ("f16", "bf16")
FLOATS = (*HALVES, "f32", "f64")


def widened(dtype: str) -> str:
    """The dtype that ops on `dtype` compute in."""
    return "f32" if dtype in HALVES else dtype


def holds(dtype: str, integer: int) -> bool:
    bits = 8 * DTYPES[dtype].size
    lowest = 0 if dtype == "u8" else -(1 << bits - 1)
    return lowest <= integer < lowest + (1 << bits)
