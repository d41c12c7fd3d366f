"""Covariates that were computed as the treatment times another, whatever they are called."""

from collections.abc import Sequence

import numpy as np

from deconfounder.data.names import Name
from deconfounder.errors import InputError
from deconfounder.numerics.arrays import Floats, squared_norms
from deconfounder.numerics.influence import FEW

_MOST_ROWS = 600
# The share of a product's own variance that rounding in a file may leave unexplained.
_ROUNDING = 1e-4
# What is left of a column is rounding error below this share of its sum of squares.
_NOTHING = 1e-9
# In sds. Rounding, and rows left out after centring, move a mean by about this much.
_OFF_CENTRE = 0.05


def _unit(columns: Floats, whole: Floats | float) -> Floats:
    """Zero where nothing is left of the ``whole`` sum of squares."""
    squares = squared_norms(columns.T)
    return columns / np.sqrt(np.where(squares > _NOTHING * whole, squares, np.inf))


def _pairs(treatment: Floats, covariates: Floats) -> list[tuple[int, int]]:
    """Each product and its other factor, which is -1 for the treatment itself.

    Given the treatment and that factor, the product is perfectly correlated with the two
    multiplied. That holds however any of the three was centred or scaled.
    """
    both = np.column_stack([treatment, covariates])
    both = _unit(both - both.mean(axis=0), 0.0)
    own, products = both[:, :1], both * both[:, :1]
    whole = squared_norms(products.T)
    factors = _unit(both - own @ (own.T @ both), 1.0)
    products -= products.mean(axis=0) + own @ (own.T @ products)
    products = _unit(products - factors * (factors * products).sum(axis=0), whole)
    # Rare indicators can be such a product by chance, and then only a few rows show it.
    products *= FEW * ((products**2) ** 2).sum(axis=0) < 1
    left = 1 - (factors.T @ factors) ** 2
    is_product = ((factors.T @ products) ** 2 > (1 - _ROUNDING) * left) & (left > _NOTHING)
    return [(product - 1, factor - 1) for product, factor in np.argwhere(is_product).tolist()]


def _is_centred(treatment: Floats, product: Floats, factor: Floats) -> bool:
    """Whether the product leaves the treatment's slope a meaning.

    That is the effect where the product does not move with the treatment. At the factor's mean it
    is the average effect (Lin 2013), and at a cutoff for treatment that of a discontinuity.
    """
    own, other = ((each - each.mean()) / each.std() for each in (treatment, factor))
    design = np.column_stack([own, own * other, other, np.ones(len(own))])
    slopes = np.linalg.lstsq(design, product)[0]
    centre, is_high = -slopes[0] / slopes[1], own > 0
    ends = sorted((other[arm].min(), other[arm].max()) for arm in (is_high, ~is_high))
    is_cutoff = ends[0][1] - 1e-6 <= centre <= ends[1][0] + 1e-6
    return bool(abs(centre) < _OFF_CENTRE or is_cutoff)


def require_no_products(
    treatment: Floats, covariates: Floats, name: Name, names: Sequence[str]
) -> None:
    """With such a covariate, the treatment's slope is its effect at one value of another."""
    if not covariates.size:
        return
    rows = np.arange(len(treatment))
    if len(rows) > _MOST_ROWS:
        # Some rows find the candidates. Both arms are among them, however rare one is.
        is_high = treatment > treatment.mean()
        arms = rows[is_high], rows[~is_high]
        rows = np.concatenate([arm[:: 1 + 2 * len(arm) // _MOST_ROWS] for arm in arms])
    for product, factor in _pairs(treatment[rows], covariates[rows]):
        places, pair = ([product, factor], (0, 1)) if factor >= 0 else ([product], (0, -1))
        second = covariates[:, factor] if factor >= 0 else treatment
        is_product = pair in _pairs(treatment, covariates[:, places])
        if is_product and not _is_centred(treatment, covariates[:, product], second):
            other = repr(names[factor]) if factor >= 0 else "itself"
            raise InputError(
                f"The covariate {names[product]!r} is the treatment {name!r} times {other}, so the "
                f"treatment's one slope is not its effect. Leave out {names[product]!r}, or centre "
                "the factors at their means before you multiply them."
            )
