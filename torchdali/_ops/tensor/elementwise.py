"""Operators and functions on tensors, with DALI's type promotion and C's integer arithmetic."""

import operator
from collections.abc import Callable
from functools import cache, partial, reduce

import numpy as np
import torch

from torchdali._kernels.kernel import C_TYPES
from torchdali._ops.tensor.expression import Function

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_BITWISE = ("&", "|", "^", "~", "<<", ">>")
_SAME_IN_TORCH: tuple[str, ...] = ("atan2", "floor", "ceil", "sqrt", "rsqrt", "exp", "log", "log2")
_SAME_IN_TORCH += ("log10", "sin", "cos", "tan", "asin", "acos", "atan")
_SAME_IN_TORCH += ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")
# These turn integers into floats.
_REAL = (*_SAME_IN_TORCH, "/", "fabs", "fpow", "cbrt")
_SIGNED_BY_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}
# torch has almost no arithmetic for these, so they are computed as int64.
_WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
_SIGN_BIT = -(2**63)


def promote(a: torch.dtype, b: torch.dtype) -> torch.dtype:
    if a.is_floating_point != b.is_floating_point:
        return a if a.is_floating_point else b
    if torch.bool in (a, b):
        return b if a == torch.bool else a
    if a.is_signed == b.is_signed:
        return a if a.itemsize >= b.itemsize else b
    signed, unsigned = (a, b) if a.is_signed else (b, a)
    return _SIGNED_BY_SIZE[min(max(signed.itemsize, 2 * unsigned.itemsize), 8)]


def _divide(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    if a.dtype.is_floating_point:
        return a / b
    # Dividing by zero gives 0. That, and the smallest integer over -1, would trap on the CPU.
    special = (b == 0) | (b == -1) if b.dtype.is_signed else b == 0
    return torch.where(special, a * b, a.div(b.masked_fill(special, 1), rounding_mode="trunc"))


def _remainder(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a.fmod(b) if a.dtype.is_floating_point else a - _divide(a, b) * b


def _power(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    if a.dtype.is_floating_point:
        return a**b
    return torch.where(b < 0, 0, a ** b.clamp(min=0))


def _shift_right_unsigned(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.where(b == 0, a, (a >> 1 & ~_SIGN_BIT) >> b - 1)


def _divide_unsigned(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Division of uint64 values held in int64: halve, divide, double and correct."""
    quotient = torch.where(b < 0, 0, _divide(a >> 1 & ~_SIGN_BIT, b) << 1)
    return quotient + ((b != 0) & ((a - quotient * b ^ _SIGN_BIT) >= (b ^ _SIGN_BIT)))


def _cube_root(a: torch.Tensor) -> torch.Tensor:
    # torch has none, and a power of 1/3 misses the roots of whole cubes.
    return torch.as_tensor(np.cbrt(a.cpu().numpy()), device=a.device)


def _clamp(value: torch.Tensor, low: torch.Tensor, high: torch.Tensor) -> torch.Tensor:
    raised = torch.where(value < low, low, value)
    return torch.where(raised > high, high, raised)


def _in_unsigned_order(symbol: str) -> Callable[..., torch.Tensor]:
    _, function = _FUNCTIONS[symbol]
    return lambda *operands: function(*(x ^ _SIGN_BIT for x in operands)) ^ _SIGN_BIT


# For each symbol, its name in functions.cuh and its reference.
_FUNCTIONS: dict[str, tuple[str, Callable[..., torch.Tensor]]] = {
    **{name: (name, getattr(torch, name)) for name in _SAME_IN_TORCH},
    "+": ("add", operator.add),
    "-": ("subtract", operator.sub),
    "*": ("multiply", operator.mul),
    "/": ("divide", operator.truediv),
    "//": ("divide", _divide),
    "%": ("remainder", _remainder),
    "**": ("power", _power),
    "&": ("bit_and", operator.and_),
    "|": ("bit_or", operator.or_),
    "^": ("bit_xor", operator.xor),
    "<<": ("shift_left", operator.lshift),
    ">>": ("shift_right", operator.rshift),
    "<": ("less", operator.lt),
    "<=": ("at_most", operator.le),
    ">": ("greater", operator.gt),
    ">=": ("at_least", operator.ge),
    "==": ("equal", operator.eq),
    "!=": ("unequal", operator.ne),
    "neg": ("neg", operator.neg),
    "~": ("invert", operator.invert),
    "abs": ("abs", torch.abs),
    "fabs": ("fabs", torch.abs),
    "fpow": ("power", operator.pow),
    "cbrt": ("cbrt", _cube_root),
    # Unlike torch's, these do not pass on every NaN.
    "min": ("min", lambda a, b: torch.where(a < b, a, b)),
    "max": ("max", lambda a, b: torch.where(a > b, a, b)),
    "clamp": ("clamp", _clamp),
}
_UINT64_FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    **{symbol: _in_unsigned_order(symbol) for symbol in ("min", "max", "clamp")},
    "//": _divide_unsigned,
    "%": lambda a, b: a - _divide_unsigned(a, b) * b,
    ">>": _shift_right_unsigned,
    # Modulo 2**64, powers this high repeat with a period of 2**62.
    "**": lambda a, b: a ** torch.where(b < 0, b & ~_SIGN_BIT | 2**62, b),
    "abs": torch.clone,
}


def _compare(symbol: str, a: torch.Tensor, b: torch.Tensor, common: torch.dtype) -> torch.Tensor:
    _, compare = _FUNCTIONS[symbol]
    if common.is_floating_point or torch.uint64 not in (a.dtype, b.dtype):
        common = torch.int64 if common in _WIDE_UNSIGNED else common
        return compare(a.to(common), b.to(common))
    # No type holds both sides, so those beyond int64 are told apart first.
    x, y = a.to(torch.int64), b.to(torch.int64)
    x_huge, y_huge = (x < 0) & (a.dtype == torch.uint64), (y < 0) & (b.dtype == torch.uint64)
    return torch.where(x_huge == y_huge, compare(x, y), compare(x_huge, y_huge))


def _types_of(symbol: str, *operands: torch.dtype) -> tuple[torch.dtype, torch.dtype]:
    """The type that the operands are converted to, and that of the result."""
    dtype = reduce(promote, operands)
    if symbol in _COMPARISONS:
        return dtype, torch.bool
    if symbol in _BITWISE and dtype.is_floating_point:
        raise TypeError("bitwise operators need integers or bools, but got floats")
    if dtype == torch.bool and symbol not in (*_BITWISE, "*"):
        raise TypeError("bools alone only support `*` and the bitwise operators; cast one side")
    if symbol in _REAL and not dtype.is_floating_point:
        dtype = torch.float32
    if symbol == "%" and operands[0].is_floating_point != operands[1].is_floating_point:
        # Rounding a large integer to float32 first would give another remainder altogether.
        return torch.float64, dtype
    return dtype, dtype


@cache
def function_of(symbol: str, *operands: torch.dtype) -> Function:
    """The operator for operands of these types."""
    common, result = _types_of(symbol, *operands)
    name, function = _FUNCTIONS[symbol]
    if symbol in _COMPARISONS:
        no_type_holds_both = common == torch.int64 and torch.uint64 in operands
        reference = partial(_compare, symbol, common=common)
        return Function(name, "Whole" if no_type_holds_both else C_TYPES[common], result, reference)
    if common == torch.uint64:
        function = _UINT64_FUNCTIONS.get(symbol, function)
    is_widened = common in _WIDE_UNSIGNED or (common == torch.bool and symbol in ("<<", ">>"))
    working = torch.int64 if is_widened else common

    def evaluate(*tensors: torch.Tensor) -> torch.Tensor:
        return function(*(tensor.to(working) for tensor in tensors)).to(result)

    return Function(name, C_TYPES[common], result, evaluate)
