"""A factor model in which each column is quadratic in the factors (thesis equation 6.6)."""

from typing import Any

import numpy as np

from deconfounder.factors.models.latent_traits import first_coefficients
from deconfounder.factors.models.mixed import MixedColumnsModel, PointFit, encode_mixed, features
from deconfounder.factors.models.support_points import Support, fit_support, normal_grid
from deconfounder.factors.traits import Traits
from deconfounder.numerics.arrays import Floats
from deconfounder.numerics.blocks import serial_blas

# The grid that the factors are integrated on grows exponentially with their number.
_SPACING = {1: 0.08, 2: 0.3, 3: 0.65}
_STARTS = 6


class QuadraticFactorModel(MixedColumnsModel[PointFit]):
    """Up to three standard normal factors, each with a linear and a squared term in each column."""

    traits = Traits(
        name="quadratic",
        suits=lambda columns: columns.are_real,
        ranks=lambda _: range(1, 3),
        any_columns=True,
        identified_by_shape=True,
        exact_up_to=max(_SPACING),
    )

    def _fit(self, values: Floats, columns: tuple[Any, ...] | None) -> PointFit:
        x, seen, families = encode_mixed(values, columns)
        self.require_rank(x.shape, min(max(_SPACING), x.shape[1] - 1, len(x) - 2))
        points, log_weights = normal_grid(self.rank, _SPACING[self.rank])
        rng = np.random.default_rng(self.seed)
        with serial_blas():
            # To a linear model, a factor and its square look like two factors.
            width = min(2 * self.rank, x.shape[1] - 1)
            linear, variances = first_coefficients(x, seen, families, width)
            starts = []
            for _ in range(_STARTS):
                turn = np.linalg.qr(rng.standard_normal((2 * self.rank, 2 * self.rank)))[0][
                    :, :width
                ]
                slopes = turn @ linear[1:] + rng.normal(0, 0.2, (2 * self.rank, x.shape[1]))
                slopes[self.rank :] /= 2
                starts.append(
                    Support(
                        features=features("quadratic", points),
                        log_weights=log_weights,
                        coefficients=np.vstack([linear[0], slopes]),
                        log_variances=np.log(np.maximum(variances, 0.2))[None],
                    )
                )
            support = fit_support(x, seen, families, starts, is_mixture=False)
        return PointFit.of(support, "quadratic", points, families, columns)
