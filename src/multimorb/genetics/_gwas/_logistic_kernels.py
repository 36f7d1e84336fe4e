"""Logistic regression on one variant at a time, by Newton's method from the null model.

The model is logit P(y = 1) = η₀ + C γ + x β, for the null model's linear predictor η₀. The q
covariates C are orthonormal under the null weights, and have been projected out of the variant x.
In a large sample, the covariate block of the information matrix therefore stays close to a multiple
of the identity. The fast path assumes this, so that an iteration costs q products per sample in
place of q²/2. The score is always exact, so the estimate is too. The full information matrix is
used wherever the approximation would affect the standard error.

The samples are split into T tiles of `TILE_SIZE`. The functions share these arrays:

null_model : (T, q + N_NULL_ROWS, TILE_SIZE)
    The covariates, then the rows `OFFSET` to `WEIGHT`.
variant : (2, T, TILE_SIZE)
    The adjusted dosages x, and the 0/1 indicator of the samples with a call.
coefficients : (q + 1,)
    γ, then β.
workspace : (q + 1 + N_WORKSPACE_ROWS, TILE_SIZE)
    The whitened design for Firth's leverages, then the rows `_ETA` to `_WEIGHTED_COLUMN`.
factors : (2, q + 2, q + 1)
    The Cholesky factors L of the unpenalised and of the penalised information. The last row of each
    is L⁻¹ times the score.
"""

import math

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray
from multimorb.base.jit import cache_depends_on, fastmath_helper, nrt_free_helper, nrt_free_kernel
from multimorb.genetics._gwas._linear_kernels import TILE_SIZE, compute_dot, factorise_cholesky

#: The last rows of `null_model`: η₀, y, 1 for a sample or 0 for padding, y - μ₀, and μ₀ (1 - μ₀).
N_NULL_ROWS = 5
OFFSET, OUTCOME, IS_SAMPLE, RESIDUAL, WEIGHT = range(-N_NULL_ROWS, 0)
N_WORKSPACE_ROWS = 5
_ETA, _RESIDUAL, _WEIGHT, _LEVERAGE, _WEIGHTED_COLUMN = range(-N_WORKSPACE_ROWS, 0)
_DOSAGE, _IS_CALLED = range(2)
_UNPENALISED, _PENALISED = range(2)
#: The columns of the output. `INFORMATION` is that of β, adjusted for the covariates.
N_OUTPUT_COLUMNS = 6
BETA, SE, INFORMATION, LRT_STATISTIC, IS_FIRTH, IS_CONVERGED = range(N_OUTPUT_COLUMNS)
#: The codes of `FirthPolicy`, in the order of its values.
FIRTH_NEVER, FIRTH_IF_NEEDED, FIRTH_ALWAYS = range(3)

_MAX_FAST_ITERATIONS = 16
_MAX_ITERATIONS = 50
#: The fast path stops if the covariates explain more than this fraction of the information on β.
_MAX_COVARIATE_COUPLING = 2e-4
#: Below this total weight per covariate, Firth's leverages need the full information matrix.
_MIN_FIRTH_WEIGHT_PER_COVARIATE = 50
#: A length of the previous step that never counts as evidence of fast convergence.
_NO_PREVIOUS_STEP = 1e-9


@fastmath_helper
def _add_linear_combination(
    rows: FloatArray, weights: FloatArray, n_rows: int, sign: float, out: FloatArray
) -> None:
    """Compute `out += sign * weights[:n_rows] @ rows[:n_rows]`, four rows at a time."""
    for j in range(0, n_rows - 3, 4):
        weight_0 = sign * weights[j]
        weight_1 = sign * weights[j + 1]
        weight_2 = sign * weights[j + 2]
        weight_3 = sign * weights[j + 3]
        if weight_0 or weight_1 or weight_2 or weight_3:
            row_0 = rows[j]
            row_1 = rows[j + 1]
            row_2 = rows[j + 2]
            row_3 = rows[j + 3]
            for i in range(TILE_SIZE):
                out[i] += (
                    weight_0 * row_0[i]
                    + weight_1 * row_1[i]
                    + weight_2 * row_2[i]
                    + weight_3 * row_3[i]
                )
    for j in range(n_rows // 4 * 4, n_rows):
        weight = sign * weights[j]
        row = rows[j]
        for i in range(TILE_SIZE):
            out[i] += weight * row[i]


@fastmath_helper
def _compute_linear_predictor(
    tile: FloatArray, x: FloatArray, coefficients: FloatArray, eta: FloatArray
) -> None:
    """Set `eta` to η₀ + C γ + x β for one `tile` of the null model."""
    q = len(coefficients) - 1
    offset = tile[OFFSET]
    beta = coefficients[q]
    for i in range(TILE_SIZE):
        eta[i] = offset[i] + beta * x[i]
    _add_linear_combination(tile, coefficients, q, 1.0, eta)


@nrt_free_helper
def _compute_expit(eta: float) -> float:
    """Return 1 / (1 + exp(-eta)) to 11 digits, with operations that vectorise.

    exp(-eta) is the Taylor polynomial of exp(-eta / 64), squared six times.
    """
    x = max(-30.0, min(30.0, eta)) * (-1 / 64)
    power = 1 / 5040 + x * (1 / 40320 + x * (1 / 362880 + x * (1 / 3628800 + x * (1 / 39916800))))
    power = 1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x * power)))
    power = 1 + x * (1 + x * (0.5 + x * power))
    for _ in range(6):
        power *= power
    return 1 / (1 + power)


@fastmath_helper
def _apply_firth_penalty(
    tile: FloatArray, x: FloatArray, factor: FloatArray, workspace: FloatArray
) -> None:
    """Add h (1/2 - μ) to the residuals in `workspace`, and scale its weights by 1 + h.

    The leverage of a sample with design row d and weight w is h = w ‖L⁻¹ d‖², where L is the
    (q + 1, q + 1) Cholesky `factor` of the unpenalised information.
    """
    q = len(factor) - 1
    leverage = workspace[_LEVERAGE]
    residual = workspace[_RESIDUAL]
    weight = workspace[_WEIGHT]
    y = tile[OUTCOME]
    for i in range(TILE_SIZE):
        leverage[i] = 0
    for j in range(q + 1):
        whitened = workspace[j]
        column = x if j == q else tile[j]
        for i in range(TILE_SIZE):
            whitened[i] = column[i]
        _add_linear_combination(workspace, factor[j], j, -1.0, whitened)
        scale = 1 / factor[j, j] if factor[j, j] > 0 else 0.0
        for i in range(TILE_SIZE):
            whitened[i] *= scale
            leverage[i] += whitened[i] * whitened[i] * weight[i]
    for i in range(TILE_SIZE):
        residual[i] += leverage[i] * (0.5 - y[i] + residual[i])
        weight[i] *= 1 + leverage[i]


@fastmath_helper
def _compute_derivatives(
    null_model: FloatArray,
    variant: FloatArray,
    coefficients: FloatArray,
    identity_scale: float,
    unpenalised_factor: FloatArray,
    is_firth: bool,
    workspace: FloatArray,
    out: FloatArray,
) -> None:
    """Set the (q + 2, q + 1) `out` to the Cholesky factor L of the information, then L⁻¹ score.

    The covariate block of the information is `identity_scale` times the identity, or is computed
    exactly if `identity_scale` is 0. `unpenalised_factor` is read only if `is_firth`.
    """
    q = len(coefficients) - 1
    for j in range(q + 2):
        for k in range(q + 1):
            out[j, k] = identity_scale if j == k and j < q else 0.0
    eta = workspace[_ETA]
    residual = workspace[_RESIDUAL]
    weight = workspace[_WEIGHT]
    weighted_column = workspace[_WEIGHTED_COLUMN]
    for t in range(len(null_model)):
        tile = null_model[t]
        x = variant[_DOSAGE, t]
        is_called = variant[_IS_CALLED, t]
        y = null_model[t, OUTCOME]
        _compute_linear_predictor(tile, x, coefficients, eta)
        for i in range(TILE_SIZE):
            mu = _compute_expit(eta[i])
            called = is_called[i]
            residual[i] = (y[i] - mu) * called
            weight[i] = mu * (1 - mu) * called
        if is_firth:
            _apply_firth_penalty(tile, x, unpenalised_factor, workspace)
        for j in range(q if identity_scale else 0, q + 1):
            column = x if j == q else tile[j]
            for i in range(TILE_SIZE):
                weighted_column[i] = weight[i] * column[i]
            out[j, j] += compute_dot(weighted_column, column, TILE_SIZE)
            if j < q:
                for k in range(j):
                    out[j, k] += compute_dot(weighted_column, tile[k], TILE_SIZE)
        # `weighted_column` now holds w x. One pass over each covariate gives both of its sums.
        out[q + 1, q] += compute_dot(residual, x, TILE_SIZE)
        for k in range(q):
            column = tile[k]
            information = score = 0.0
            for i in range(TILE_SIZE):
                information += weighted_column[i] * column[i]
                score += residual[i] * column[i]
            out[q, k] += information
            out[q + 1, k] += score
    factorise_cholesky(out, q + 1, q + 2)


@fastmath_helper
def _take_newton_step(factor: FloatArray, coefficients: FloatArray) -> float:
    """Update `coefficients`, and return the length of the undamped step in standard errors.

    `factor` is the output of `_compute_derivatives`. Its last row is overwritten with the step.
    """
    q = len(coefficients) - 1
    step = factor[q + 1]
    step_length = math.sqrt(compute_dot(step, step, q + 1))
    for j in range(q, -1, -1):
        for k in range(j + 1, q + 1):
            step[j] -= factor[k, j] * step[k]
        step[j] = step[j] / factor[j, j] if factor[j, j] > 0 else 0.0
    damping = 1 / max(1.0, abs(step[q]))  # A step above 1 in β can make the iteration diverge.
    for j in range(q + 1):
        coefficients[j] += damping * step[j]
    return step_length


@fastmath_helper
def _run_newton(
    null_model: FloatArray,
    variant: FloatArray,
    coefficients: FloatArray,
    identity_scale: float,
    previous_length: float,
    is_firth: bool,
    workspace: FloatArray,
    factors: FloatArray,
) -> float:
    """Iterate `coefficients` to the estimate; return the standard error of β, or 0 on failure.

    `previous_length` is the length of the step that gave the initial `coefficients`.
    """
    q = len(coefficients) - 1
    factor = factors[_UNPENALISED]
    step_factor = factors[_PENALISED] if is_firth else factors[_UNPENALISED]
    tolerance = 2e-4 if identity_scale and not is_firth else 1e-5
    for _ in range(_MAX_FAST_ITERATIONS if identity_scale else _MAX_ITERATIONS):
        triangle = factor[: q + 1]
        _compute_derivatives(
            null_model, variant, coefficients, identity_scale, triangle, False, workspace, factor
        )
        if is_firth:
            _compute_derivatives(
                null_model,
                variant,
                coefficients,
                identity_scale,
                triangle,
                True,
                workspace,
                step_factor,
            )
        if identity_scale and (
            compute_dot(factor[q], factor[q], q) > _MAX_COVARIATE_COUPLING * factor[q, q] ** 2
        ):
            return 0.0
        step_length = _take_newton_step(step_factor, coefficients)
        # The error shrinks by the ratio of successive steps. Under separation the steps are short
        # in standard errors while β keeps growing, so its own step is also bounded.
        expected_error = step_length * min(1.0, step_length / previous_length)
        beta_step = abs(step_factor[q + 1, q])
        if expected_error < tolerance and step_length < 0.03 and beta_step < 2e-4:
            return 1 / factor[q, q] if factor[q, q] > 0 else 0.0
        previous_length = step_length
    return 0.0


@fastmath_helper
def _fit_with_fallback(
    null_model: FloatArray,
    variant: FloatArray,
    coefficients: FloatArray,
    identity_scale: float,
    previous_length: float,
    is_firth: bool,
    workspace: FloatArray,
    factors: FloatArray,
) -> float:
    """Call `_run_newton` on the fast path, if allowed; on failure, restart exactly from zero."""
    # A loop keeps one call site, because each call of `_run_newton` is inlined and compiled.
    se = 0.0
    for _ in range(2):
        if not identity_scale:
            previous_length = _NO_PREVIOUS_STEP
            for j in range(len(coefficients)):
                coefficients[j] = 0.0
        se = _run_newton(
            null_model,
            variant,
            coefficients,
            identity_scale,
            previous_length,
            is_firth,
            workspace,
            factors,
        )
        if se or not identity_scale:
            break
        identity_scale = 0.0
    return se


@fastmath_helper
def _compute_deviance(
    null_model: FloatArray, variant: FloatArray, coefficients: FloatArray, eta: FloatArray
) -> float:
    """Return -2 times the unpenalised log-likelihood. `eta` is a (TILE_SIZE,) workspace."""
    deviance = 0.0
    for t in range(len(null_model)):
        _compute_linear_predictor(null_model[t], variant[_DOSAGE, t], coefficients, eta)
        for start in range(0, TILE_SIZE, 16):  # One logarithm serves 16 samples.
            likelihood = 1.0
            for i in range(start, start + 16):
                sign = 2 * null_model[t, OUTCOME, i] - 1
                likelihood *= 1 - variant[_IS_CALLED, t, i] * _compute_expit(-sign * eta[i])
            deviance -= 2 * math.log(likelihood)
    return deviance


@fastmath_helper
def _load_variant(
    null_model: FloatArray,
    dosages: NDArray[np.float32],
    projection: FloatArray,
    variant: FloatArray,
) -> tuple[float, float, float, bool]:
    """Fill `variant` from the padded `dosages` and their (q,) `projection` on the covariates.

    Return, under the null model, the score and the information of β and the total weight of the
    called samples; and whether cases or controls carry only one allele, which is separation.
    """
    score = information = called_weight = 0.0
    n_called = allele_count = n_cases = case_allele_count = 0.0
    for t in range(len(null_model)):
        tile = null_model[t]
        x = variant[_DOSAGE, t]
        is_called = variant[_IS_CALLED, t]
        tile_dosages = dosages[t * TILE_SIZE : (t + 1) * TILE_SIZE]
        is_sample = tile[IS_SAMPLE]
        y = tile[OUTCOME]
        residual = tile[RESIDUAL]
        weight = tile[WEIGHT]
        for i in range(TILE_SIZE):
            dosage = tile_dosages[i]
            called = is_sample[i] if dosage >= 0 else 0.0
            x[i] = dosage
            is_called[i] = called
            n_called += is_called[i]
            allele_count += is_called[i] * x[i]
            n_cases += is_called[i] * y[i]
            case_allele_count += is_called[i] * y[i] * x[i]
        _add_linear_combination(tile, projection, len(projection), -1.0, x)
        for i in range(TILE_SIZE):
            score += is_called[i] * residual[i] * x[i]
            called_weight += is_called[i] * weight[i]
            information += is_called[i] * weight[i] * x[i] * x[i]
    control_allele_count = allele_count - case_allele_count
    min_cell_count = min(
        case_allele_count,
        control_allele_count,
        abs(2 * n_cases - case_allele_count),
        abs(2 * (n_called - n_cases) - control_allele_count),
    )
    return score, information, called_weight, min_cell_count < 1e-9


@nrt_free_kernel
@cache_depends_on(factorise_cholesky)
def fit_variants(
    null_model: FloatArray,
    dosages: NDArray[np.float32],
    projections: FloatArray,
    initial_coefficients: FloatArray,
    lrt_min_z: FloatArray,
    total_weight: float,
    firth: int,
    variant: FloatArray,
    workspace: FloatArray,
    factors: FloatArray,
    out: FloatArray,
) -> None:
    """Fit each of V variants, with Firth's penalty as `firth` requires.

    Parameters
    ----------
    dosages : (V, T * TILE_SIZE)
        Negative where missing.
    projections : (V, q)
        The weighted least-squares coefficients of each variant on the covariates.
    initial_coefficients : (V, q + 1)
        The first Newton step of γ, which missing calls make non-zero. It is overwritten.
    lrt_min_z : (V,)
        The likelihood ratio statistic is computed if |β / SE| exceeds this.
    total_weight
        The sum of the null weights of all samples.
    firth
        `FIRTH_NEVER`, `FIRTH_IF_NEEDED` or `FIRTH_ALWAYS`.
    variant, workspace, factors
        Workspaces, with the shapes in the module docstring.
    out : (V, N_OUTPUT_COLUMNS)
        Must be zero on entry.
    """
    q = projections.shape[1]
    for v in range(len(dosages)):
        score, information, called_weight, is_separated = _load_variant(
            null_model, dosages[v], projections[v], variant
        )
        coefficients = initial_coefficients[v]
        called_fraction = called_weight / total_weight
        if called_fraction > 0.9 and information > 1e-6:
            identity_scale = called_fraction
            coefficients[q] = max(-1.0, min(1.0, score / information))
        else:
            identity_scale = 0.0
            coefficients[q] = 0.0
        squared_length = coefficients[q] ** 2 * information + compute_dot(
            coefficients, coefficients, q
        )
        step_length = math.sqrt(squared_length) + _NO_PREVIOUS_STEP

        # An unpenalised fit that fails is repeated with the penalty.
        se = 0.0
        is_firth = firth == FIRTH_ALWAYS or is_separated
        for _ in range(2):
            if is_firth and firth == FIRTH_NEVER:
                break
            if is_firth and called_weight <= _MIN_FIRTH_WEIGHT_PER_COVARIATE * q:
                identity_scale = 0.0
            se = _fit_with_fallback(
                null_model,
                variant,
                coefficients,
                identity_scale,
                step_length,
                is_firth,
                workspace,
                factors,
            )
            out[v, IS_FIRTH] = is_firth
            out[v, INFORMATION] = factors[_UNPENALISED, q, q] ** 2
            if se or is_firth:
                break
            is_firth = True
            identity_scale = 0.0
        out[v, BETA] = coefficients[q]
        out[v, SE] = se
        out[v, IS_CONVERGED] = se > 0

        if se and abs(coefficients[q]) > lrt_min_z[v] * se:
            # The statistic is the deviance without the variant minus the deviance with it. Both are
            # unpenalised, so a Firth fit is repeated.
            for sign in (-1.0, 1.0):
                is_reduced_model = sign > 0
                if is_reduced_model:
                    for t in range(len(null_model)):
                        for i in range(TILE_SIZE):
                            variant[_DOSAGE, t, i] = 0
                if is_reduced_model or is_firth:
                    _run_newton(
                        null_model,
                        variant,
                        coefficients,
                        identity_scale,
                        _NO_PREVIOUS_STEP,
                        False,
                        workspace,
                        factors,
                    )
                deviance = _compute_deviance(null_model, variant, coefficients, workspace[_ETA])
                out[v, LRT_STATISTIC] += sign * deviance
