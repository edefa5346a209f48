"""exp, log and roots from single IEEE operations, so that they round alike everywhere.

Errors are in units in the last place (ulp) of the float64 result.
"""

from __future__ import annotations

from tabdet.exact.compiler import formula
from tabdet.exact.primitives import Values, clamp, from_bits, to_bits, to_float, where

# Adding this to a float below 2**51 rounds it to an integer, held in the sum's low bits.
ROUNDER = 1.5 * 2**52
SMALLEST_NORMAL = 2.2250738585072014e-308
SQRT_HALF = 0.7071067811865476

_LOG2_E = 1.4426950408889634
# ln 2 in two parts. The first has 32 bits, so its product with an exponent is exact.
_LN2_HIGH = 2977044471 / 2**32
_LN2_LOW = 1.9082149292705877e-10
_SQRT_HALF_BITS = to_bits(SQRT_HALF)
_ROUNDER_BITS = to_bits(ROUNDER)


@formula
def to_integer(x: Values) -> Values:
    """The nearest int64, for |x| < 2**51. Unlike a cast, it has vector instructions everywhere."""
    return to_bits(x + ROUNDER) - _ROUNDER_BITS


@formula
def to_real(integer: Values) -> Values:
    return from_bits(integer + _ROUNDER_BITS) - ROUNDER


@formula
def power_of_two(exponent: Values) -> Values:
    """For integers from -1022 to 1023."""
    return from_bits((exponent + 1023) << 52)


@formula
def exp(x: Values) -> Values:
    """Within 1 ulp. Saturates outside [-708, 709], so the result is never 0, denormal or inf."""
    x = clamp(x, -708.0, 709.0)
    rounded = x * _LOG2_E + ROUNDER
    k = rounded - ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW  # |r| <= ln(2) / 2
    r2 = r * r
    r4 = r2 * r2
    # The Taylor series to r**13, in three short chains that a CPU runs side by side.
    low = (r * (1 / 6) + 1 / 2) + r2 * (r * (1 / 120) + 1 / 24)
    middle = (r * (1 / 5040) + 1 / 720) + r2 * (r * (1 / 362880) + 1 / 40320)
    high = (r * (1 / 39916800) + 1 / 3628800) + r2 * (r * (1 / 6227020800) + 1 / 479001600)
    series = (r + r2 * (low + r4 * (middle + r4 * high))) + 1.0
    return series * power_of_two(((to_bits(rounded) + 2048) & 4095) - 2048)


@formula
def log(x: Values) -> Values:
    """Within 2 ulp, for finite x from `SMALLEST_NORMAL` up."""
    bits = to_bits(x)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    f = from_bits(bits - (exponent << 52)) - 1.0  # 1 + f is in [sqrt(1/2), sqrt(2))
    # log(1 + f) = 2 atanh(s) = f - s * (f - tail), which keeps the exact f as its leading term.
    s = f / (f + 2.0)
    z = s * s
    z2 = z * z
    odd = z * (2 / 3 + z2 * (2 / 7 + z2 * (2 / 11 + z2 * (2 / 15 + z2 * (2 / 19)))))
    even = z2 * (2 / 5 + z2 * (2 / 9 + z2 * (2 / 13 + z2 * (2 / 17 + z2 * (2 / 21)))))
    k = to_float(exponent)
    return k * _LN2_HIGH + (f - (s * (f - (odd + even)) - k * _LN2_LOW))


@formula
def inverse_sqrt(x: Values) -> Values:
    """Within 3 ulp, for x in [1e-300, 1e300]."""
    # Halving and negating the exponent field is right to 4%; each Newton step squares the error.
    y = from_bits(0x5FE6EC0000000000 - (to_bits(x) >> 1))
    half = x * 0.5
    y = y * (1.5 - half * y * y)
    y = y * (1.5 - half * y * y)
    y = y * (1.5 - half * y * y)
    return y * (1.5 - half * y * y)


@formula
def sqrt(x: Values) -> Values:
    """Within 1 ulp, for 0 and x in [1e-300, 1e300]."""
    y = inverse_sqrt(x)
    root = x * y
    return root + (x - root * root) * (y * 0.5)


@formula
def cos_pi(u: Values) -> Values:
    """cos(pi * u) for u in [0, 1], within 2**-51."""
    x = (0.5 - u) * 3.141592653589793
    series = 1.0
    for n in range(22, 0, -2):  # The sine's Taylor series, from its far end.
        series = 1.0 - series * (x * x) * (1 / (n * (n + 1)))
    return x * series


@formula
def sigmoid(x: Values) -> Values:
    """Within 3 ulp on [-700, 700], and constant beyond."""
    return 1.0 / (exp(0.0 - clamp(x, -700.0, 700.0)) + 1.0)


@formula
def softplus(x: Values) -> Values:
    """log(1 + exp(x)), within 2**-51 * max(1, x)."""
    positive = where(x > 0.0, x, 0.0)
    return positive + log(exp(x - (positive + positive)) + 1.0)
