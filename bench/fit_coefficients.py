"""Generate jaxinv/kernel/math_functions/coefficients.py. Run `python bench/fit_coefficients.py`; it needs mpmath."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from mpmath import mp, mpf

OUTPUT_PATH = Path(__file__).parents[1] / "jaxinv/kernel/math_functions/coefficients.py"
WORKING_PRECISION = 400
SAMPLE_COUNT = 200
ITERATION_COUNT = 20
TWO_OVER_PI_WIDTH = 1216

# The parameters of the changes of variable. Each is exact in float32.
ERF_THRESHOLD = 0.75
ERFC_SLOPE = 1.625
ERFC_POLE = 1.75
ERF_INV_POLE = 12.0
RATIO_CENTER = 0.375


class Format(NamedTuple):
    """A floating-point format. `precision` is the number of significand bits."""

    name: str
    precision: int
    exponent_bias: int


class Fit(NamedTuple):
    """A polynomial approximation of `function`. Its error times `weight` is the final result's relative error."""

    formula: str
    degree: int
    interval: tuple[mpf, mpf]
    function: Callable[[mpf], mpf]
    weight: Callable[[mpf], mpf]


FORMATS = (Format("FLOAT32", 24, 127), Format("FLOAT64", 53, 1023))


def round_to_precision(value: mpf, precision: int) -> mpf:
    """Round `value` to `precision` significand bits."""
    with mp.workprec(precision):
        return +value


def compute_sample_points(lower: mpf, upper: mpf) -> list[mpf]:
    """Return the Chebyshev nodes of an interval."""
    nodes = [mp.cospi(mpf(2 * index + 1) / (2 * SAMPLE_COUNT)) for index in range(SAMPLE_COUNT)]
    return [(lower + upper + (upper - lower) * node) / 2 for node in nodes]


def solve_least_squares(
    points: Sequence[mpf], values: Sequence[mpf], weights: Sequence[mpf], degree: int, precision: int
) -> list[mpf]:
    """Return weighted least-squares coefficients, rounded in order so that later ones compensate for earlier ones."""
    moments = []
    projections = []
    weighted_powers = list(weights)
    for _ in range(2 * degree + 1):
        moments.append(mp.fsum(weighted_powers))
        projections.append(mp.fdot(weighted_powers, values))
        weighted_powers = [power * point for power, point in zip(weighted_powers, points, strict=True)]
    rows = [[*moments[row : row + degree + 1], projections[row]] for row in range(degree + 1)]
    for pivot in range(len(rows) - 1, 0, -1):
        for row in range(pivot):
            factor = rows[row][pivot] / rows[pivot][pivot]
            rows[row] = [entry - factor * other for entry, other in zip(rows[row], rows[pivot], strict=True)]
    coefficients: list[mpf] = []
    for index, equation in enumerate(rows):
        coefficient = (equation[-1] - mp.fdot(equation[:index], coefficients)) / equation[index]
        coefficients.append(round_to_precision(coefficient, precision))
    return coefficients


def fit_polynomial(fit: Fit, precision: int) -> tuple[list[mpf], mpf]:
    """Return near-minimax coefficients by Lawson's iteration, and their maximum weighted error."""
    points = compute_sample_points(*fit.interval)
    values = [fit.function(point) for point in points]
    error_weights = [abs(fit.weight(point)) for point in points]
    weights = [weight**2 for weight in error_weights]
    candidates = []
    for _ in range(ITERATION_COUNT):
        coefficients = solve_least_squares(points, values, weights, fit.degree, precision)
        errors = [
            weight * abs(mp.polyval(coefficients, point, asc=True) - value)
            for point, value, weight in zip(points, values, error_weights, strict=True)
        ]
        maximum_error = max(errors)
        candidates.append((coefficients, maximum_error))
        weights = [weight * (error / maximum_error + 0.1) for weight, error in zip(weights, errors, strict=True)]
    return min(candidates, key=lambda candidate: candidate[1])


def invert_ratio(centered_ratio: mpf, pole: float) -> mpf:
    """Return the `x` for which `x / (x + pole) - RATIO_CENTER` is `centered_ratio`."""
    ratio = centered_ratio + RATIO_CENTER
    return pole * ratio / (1 - ratio)


def compute_erfc_correction(centered_ratio: mpf) -> mpf:
    """Return the function that the ERFC polynomial approximates."""
    x = invert_ratio(centered_ratio, ERFC_POLE)
    return (mp.log(mp.erfc(x) * (1 + ERFC_SLOPE * x)) + x**2) / (centered_ratio + RATIO_CENTER)


def compute_erf_inv_correction(centered_ratio: mpf) -> mpf:
    """Return the function that the ERF_INV polynomial approximates."""
    logarithm = invert_ratio(centered_ratio, ERF_INV_POLE)
    return mp.erfinv(mp.sqrt(-mp.expm1(-logarithm))) ** 2 / logarithm - 1


def define_fits(float_format: Format) -> dict[str, Fit]:
    """Return the polynomial fits for `float_format`, by constant name."""

    def choose_degree(float32_degree: int, float64_degree: int) -> int:
        return float32_degree if float_format.name == "FLOAT32" else float64_degree

    # The intervals of reduced arguments have a margin for the rounding errors of the reduction.
    exp_bound = mp.ln2 / 2 + 0.0005
    angle_bound = mp.pi / 4 + 0.01
    erfc_bound = mp.sqrt((float_format.exponent_bias + float_format.precision) * mp.ln2)
    erf_inv_bound = (float_format.precision - 1) * mp.ln2
    tanh_bound = (float_format.precision + 2) * mp.ln2 / 2
    exp_fit = Fit(
        "exp(x) = 1 + x + x**2 P(x)",
        choose_degree(4, 9),
        (-exp_bound, exp_bound),
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.exp(x),
    )
    return {
        "EXP": exp_fit,
        "EXPM1": exp_fit._replace(
            formula="expm1(x) = x + x**2 P(x)", degree=choose_degree(5, 10), weight=lambda x: x**2 / mp.expm1(x)
        ),
        "EXP2": Fit(
            "2**x = 1 + x P(x)", choose_degree(5, 10), (-0.5, 0.5), lambda x: (2**x - 1) / x, lambda x: x / 2**x
        ),
        "TANH": Fit(
            "expm1(x) = x + x**2 P(x), weighted by the sensitivity of tanh(x)",
            choose_degree(8, 21),
            (0, tanh_bound),
            lambda x: (mp.expm1(x) - x) / x**2,
            lambda x: x**2 * mp.exp(x) * (1 - mp.tanh(x)) ** 2 / mp.tanh(x),
        ),
        "LOG1P": Fit(
            "log(1 + x) = x + x**2 P(x)",
            choose_degree(7, 19),
            (-0.25, 0.5),
            lambda x: (mp.log1p(x) - x) / x**2,
            lambda x: x**2 / mp.log1p(x),
        ),
        "ATANH": Fit(
            "2 atanh(x) = 2x + x**3 (2/3 + x**2 P(x**2))",
            choose_degree(2, 6),
            (0, (3 - 2 * mp.sqrt(2)) ** 2),
            lambda square: (2 * mp.atanh(mp.sqrt(square)) / mp.sqrt(square) - 2 - 2 * square / 3) / square**2,
            # pow multiplies the relative error of the logarithm by up to the logarithm of the largest float.
            lambda square: square**2 / 2 * float_format.exponent_bias * mp.ln2,
        ),
        "SIN": Fit(
            "sin(x) = x + x**3 P(x**2)",
            choose_degree(2, 5),
            (0, angle_bound**2),
            lambda square: (mp.sinc(mp.sqrt(square)) - 1) / square,
            lambda square: square / mp.sinc(mp.sqrt(square)),
        ),
        "COS": Fit(
            "cos(x) = 1 + x**2 P(x**2)",
            choose_degree(3, 6),
            (0, angle_bound**2),
            lambda square: (mp.cos(mp.sqrt(square)) - 1) / square,
            lambda square: square / mp.cos(mp.sqrt(square)),
        ),
        "ERF": Fit(
            "erf(x) = x + x P(x**2), for |x| < ERF_THRESHOLD",
            choose_degree(5, 10),
            (0, ERF_THRESHOLD**2),
            lambda square: mp.erf(mp.sqrt(square)) / mp.sqrt(square) - 1,
            lambda square: mp.sqrt(square) / mp.erf(mp.sqrt(square)),
        ),
        "ERFC": Fit(
            "erfc(x) = exp(u P(u - RATIO_CENTER) - x**2) / (1 + ERFC_SLOPE x), where u = x / (x + ERFC_POLE)",
            choose_degree(9, 26),
            (-RATIO_CENTER, erfc_bound / (erfc_bound + ERFC_POLE) - RATIO_CENTER),
            compute_erfc_correction,
            lambda centered_ratio: centered_ratio + RATIO_CENTER,
        ),
        "ERF_INV": Fit(
            "erf_inv(x)**2 = w + w P(w / (w + ERF_INV_POLE) - RATIO_CENTER), where w = -log(1 - x**2)",
            choose_degree(10, 32),
            (-RATIO_CENTER, erf_inv_bound / (erf_inv_bound + ERF_INV_POLE) - RATIO_CENTER),
            compute_erf_inv_correction,
            lambda centered_ratio: 1 / (2 + 2 * compute_erf_inv_correction(centered_ratio)),
        ),
    }


def split_constant(value: mpf, word_count: int, precision: int) -> list[mpf]:
    """Return floats of decreasing magnitude whose sum approximates `value`."""
    words: list[mpf] = []
    for _ in range(word_count):
        words.append(round_to_precision(value - mp.fsum(words), precision))
    return words


def format_entry(float_format: Format, values: Sequence[mpf], comment: str = "") -> list[str]:
    """Return the source lines of the dict entry that maps `float_format` to `values`."""
    return [f"    {float_format.name}: ({comment}", *(f"        {float(value)!r}," for value in values), "    ),"]


def generate_module() -> str:
    """Fit every polynomial, and return the source of coefficients.py."""
    lines = [
        '"""Constants generated by bench/fit_coefficients.py. Do not edit.',
        "",
        "Each polynomial P starts with its constant term. Fit errors are relative to the final result.",
        '"""',
        "",
        "from jaxinv.kernel.graph import FLOAT32, FLOAT64",
        "from jaxinv.kernel.math_functions.arithmetic import ConstantsByDtype",
        "",
        f"{ERF_THRESHOLD = }",
        f"{ERFC_SLOPE = }",
        f"{ERFC_POLE = }",
        f"{ERF_INV_POLE = }",
        f"{RATIO_CENTER = }",
    ]
    fits = {float_format: define_fits(float_format) for float_format in FORMATS}
    for name, fit in fits[FORMATS[0]].items():
        lines += ["", f"# {fit.formula}", f"{name}: ConstantsByDtype = {{"]
        for float_format in FORMATS:
            coefficients, error = fit_polynomial(fits[float_format][name], float_format.precision)
            comment = f"  # fit error {float(error * 2**float_format.precision):.3f} * 2**-{float_format.precision}"
            lines += format_entry(float_format, coefficients, comment)
        lines.append("}")
    lines += ["", "# Each of these constants is the sum of its words."]
    for name, value, word_count in (("LN_2", mp.ln2, 2), ("TWO_THIRDS", mpf(2) / 3, 2), ("HALF_PI", mp.pi / 2, 3)):
        lines.append(f"{name}: ConstantsByDtype = {{")
        for float_format in FORMATS:
            lines += format_entry(float_format, split_constant(value, word_count, float_format.precision))
        lines.append("}")
    with mp.workprec(TWO_OVER_PI_WIDTH + 64):
        digits = f"{int(mp.ldexp(2 / mp.pi, TWO_OVER_PI_WIDTH)):x}"
    lines += ["", "# 2 / pi = TWO_OVER_PI_BITS / 2**TWO_OVER_PI_WIDTH", f"{TWO_OVER_PI_WIDTH = }"]
    lines.append("TWO_OVER_PI_BITS = int(")
    lines += [f'    "{digits[start : start + 76]}"' for start in range(0, len(digits), 76)]
    lines[-1] += ","
    lines += ["    16,", ")", ""]
    return "\n".join(lines)


if __name__ == "__main__":
    with mp.workprec(WORKING_PRECISION):
        OUTPUT_PATH.write_text(generate_module())
