"""Element-wise functions, as in ``nvidia.dali.math``.

Operands broadcast, and may be numbers or arrays. ``abs``, ``min``, ``max``, ``clamp`` and ``pow``
promote types as ``+`` does. The others give float32, or float64 if an operand is float64.
Like the functions in ``fn``, they run at once if they are given tensors outside a pipeline.
"""

from typing import Any

from torchdali._ops.tensor.arithmetic import apply as _apply


def abs(input: Any) -> Any:
    """The absolute value, in the input's type."""
    return _apply("abs", input)


def fabs(input: Any) -> Any:
    """The absolute value, as a float."""
    return _apply("fabs", input)


def floor(input: Any) -> Any:
    """The nearest whole number below or at the input, as a float."""
    return _apply("floor", input)


def ceil(input: Any) -> Any:
    """The nearest whole number above or at the input, as a float."""
    return _apply("ceil", input)


def sqrt(input: Any) -> Any:
    """The square root."""
    return _apply("sqrt", input)


def rsqrt(input: Any) -> Any:
    """One over the square root."""
    return _apply("rsqrt", input)


def cbrt(input: Any) -> Any:
    """The cube root."""
    return _apply("cbrt", input)


def exp(input: Any) -> Any:
    """e to the power of the input."""
    return _apply("exp", input)


def log(input: Any) -> Any:
    """The natural logarithm."""
    return _apply("log", input)


def log2(input: Any) -> Any:
    """The logarithm to base 2."""
    return _apply("log2", input)


def log10(input: Any) -> Any:
    """The logarithm to base 10."""
    return _apply("log10", input)


def sin(input: Any) -> Any:
    """The sine of an angle in radians."""
    return _apply("sin", input)


def cos(input: Any) -> Any:
    """The cosine of an angle in radians."""
    return _apply("cos", input)


def tan(input: Any) -> Any:
    """The tangent of an angle in radians."""
    return _apply("tan", input)


def asin(input: Any) -> Any:
    """The inverse sine, in radians."""
    return _apply("asin", input)


def acos(input: Any) -> Any:
    """The inverse cosine, in radians."""
    return _apply("acos", input)


def atan(input: Any) -> Any:
    """The inverse tangent, in radians."""
    return _apply("atan", input)


def sinh(input: Any) -> Any:
    """The hyperbolic sine."""
    return _apply("sinh", input)


def cosh(input: Any) -> Any:
    """The hyperbolic cosine."""
    return _apply("cosh", input)


def tanh(input: Any) -> Any:
    """The hyperbolic tangent."""
    return _apply("tanh", input)


def asinh(input: Any) -> Any:
    """The inverse hyperbolic sine."""
    return _apply("asinh", input)


def acosh(input: Any) -> Any:
    """The inverse hyperbolic cosine."""
    return _apply("acosh", input)


def atanh(input: Any) -> Any:
    """The inverse hyperbolic tangent."""
    return _apply("atanh", input)


def atan2(x: Any, y: Any) -> Any:
    """The angle whose tangent is ``x / y``, from -pi to pi. The ordinate comes first."""
    return _apply("atan2", x, y)


def pow(base: Any, exponent: Any) -> Any:
    """``base ** exponent``. Integers stay integers, and a negative exponent then gives 0."""
    return _apply("**", base, exponent)


def fpow(base: Any, exponent: Any) -> Any:
    """``base ** exponent``, as a float."""
    return _apply("fpow", base, exponent)


def min(left: Any, right: Any) -> Any:
    """The smaller of the two; ``right`` if either is NaN."""
    return _apply("min", left, right)


def max(left: Any, right: Any) -> Any:
    """The larger of the two; ``right`` if either is NaN."""
    return _apply("max", left, right)


def clamp(value: Any, lo: Any, hi: Any) -> Any:
    """``value``, raised to ``lo`` and then lowered to ``hi``."""
    return _apply("clamp", value, lo, hi)
