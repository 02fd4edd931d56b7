"""Element types."""

from enum import StrEnum


class DType(StrEnum):
    F32 = "f32"
    F16 = "f16"
    BF16 = "bf16"
    F8E4M3 = "f8e4m3"
    I64 = "i64"
    I32 = "i32"
    I8 = "i8"
    BOOL = "bool"

    @property
    def bytes(self) -> int:
        return _BYTES[self]

    @property
    def is_float(self) -> bool:
        return self in _LARGEST

    @property
    def array_name(self) -> str:
        """What NumPy, CuPy and PyTorch call this type."""
        return "float8_e4m3fn" if self is DType.F8E4M3 else self.value.replace("f", "float").replace("i", "int")

    @property
    def has_infinity(self) -> bool:
        """A cast to a type that has none saturates."""
        return self.is_float and self is not DType.F8E4M3

    @property
    def largest(self) -> float:
        """The largest finite value of a floating type."""
        return _LARGEST[self]

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer or boolean type."""
        half = 1 << (8 * self.bytes - 1)
        return (0, 1) if self is DType.BOOL else (-half, half - 1)

    @property
    def finite_range(self) -> tuple[float, float]:
        """The least and greatest finite value, of any type."""
        return (-self.largest, self.largest) if self.is_float else self.limits

    @property
    def arithmetic(self) -> "DType":
        """The type in which a stored value is held while it is worked on."""
        return DType.F32 if self.is_float else DType.I32 if self is DType.I8 else self


class Factor(StrEnum):
    """A type in which a matrix unit holds the operands of a product. It adds them up in f32, or i8 in i32."""

    BF16 = "bf16"
    F16 = "f16"
    TF32 = "tf32"
    F32 = "f32"
    I8 = "i8"

    @property
    def dtype(self) -> DType:
        """How it lies in memory."""
        return DType.F32 if self is Factor.TF32 else DType(self.value)


_BYTES = {
    DType.F32: 4,
    DType.F16: 2,
    DType.BF16: 2,
    DType.F8E4M3: 1,
    DType.I64: 8,
    DType.I32: 4,
    DType.I8: 1,
    DType.BOOL: 1,
}
_LARGEST = {
    DType.F32: (2 - 2.0**-23) * 2.0**127,
    DType.F16: 65504.0,
    DType.BF16: (2 - 2.0**-7) * 2.0**127,
    DType.F8E4M3: 448.0,
}
