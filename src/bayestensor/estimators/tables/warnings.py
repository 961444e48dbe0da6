"""What a user should be told about a fitted functional model."""

import warnings
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from bayestensor.estimators.limits import RankWarning


def warn_of_fit(model: Any, limited: bool, flat: bool) -> None:
    if model.n_outliers_:
        message = (
            f"Outliers were left out of the fit: {model.n_outliers_:,} of {model.n_observations_:,} "
            "readings lie far from all that are near them. If they are real, use keep_outliers=True."
        )
        warnings.warn(message, stacklevel=3)
    if limited and model.max_rank in model.ranks_:
        message = f"max_rank={model.max_rank} binds: the data supports ranks above {model.ranks_}. Raise it."
        warnings.warn(message, RankWarning, stacklevel=3)
    elif limited:
        message = (
            f"The ranks reached {model.ranks_}, the limit that keeps the search quick. The data supports "
            "more. Give higher ranks, or try one of the other functional forms."
        )
        warnings.warn(message, RankWarning, stacklevel=3)
    if flat:
        message = "No structure stands above the noise: the model predicts little more than the mean."
        warnings.warn(message, RankWarning, stacklevel=3)
    if not model.converged_:
        message = f"The fit had not converged after max_iter={model.max_iter} sweeps. Raise it, or raise tol."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
