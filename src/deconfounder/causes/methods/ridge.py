"""Ridge regression, for more causes than the rows can separate."""

import numpy as np

from deconfounder.numerics.arrays import Floats


def ridge_slopes(regressors: Floats, y: Floats, df: float) -> Floats:
    """The posterior mean under a normal prior whose variance maximises the marginal likelihood.

    Both have had the unpenalised columns taken out, leaving ``df`` dimensions.
    """
    is_wide = regressors.shape[1] > len(y)
    values, axes = np.linalg.eigh(
        regressors @ regressors.T if is_wide else regressors.T @ regressors
    )
    kept = values > 1e-10 * values[-1]
    values, left = (
        values[kept],
        axes[:, kept] if is_wide else regressors @ axes[:, kept] / np.sqrt(values[kept]),
    )
    along = y @ left
    penalties = values.mean() * np.geomspace(1e-3, 1e4, 71)[:, None]
    misfit = y @ y - (along**2 * values / (values + penalties)).sum(axis=1)
    penalty = penalties[np.argmin(df * np.log(misfit) + np.log1p(values / penalties).sum(axis=1))]
    return left @ (along / (values + penalty)) @ regressors
