"""What every estimator shares: saving, and the notebook display."""

import os
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted

import bayestensor
from bayestensor.estimators.description import summary_html
from bayestensor.foundations.storage import modelfile


class Model(BaseEstimator):
    """An estimator that can be saved. A subclass says what its fitted state is, and how to take it back."""

    elbo_: float

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `bayestensor.load` reads.

        The file holds no pickle. If writing fails or is interrupted, a file already at `path` stays whole.
        """
        check_is_fitted(self)
        content = {
            "written_by": bayestensor.__version__,
            "model": _public_name(type(self)),
            "parameters": self.get_params(deep=False),
            "state": self._fitted_state(),
            "notes": self.notes,
        }
        modelfile.write(path, content)

    @property
    def notes(self) -> dict[str, Any]:
        """What the command line recorded about this fit: its source, how that was read, and how well it fits.

        Notes are saved with the model. They describe one fit, so another fit discards them.
        """
        elbo, notes = getattr(self, "_noted", (None, {}))
        return notes if elbo == getattr(self, "elbo_", None) else {}

    @notes.setter
    def notes(self, notes: dict[str, Any]) -> None:
        self._noted = (self.elbo_, notes)

    def _repr_html_(self) -> str:
        return summary_html(self) if hasattr(self, "elbo_") else estimator_html_repr(self)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _fitted_state(self) -> dict[str, Any]:
        """The least that `_restore` needs. It is part of the file format: see docs/model-file.md."""
        raise NotImplementedError

    def _restore(self, state: dict[str, Any]) -> None:
        """Set every fitted attribute from what `_fitted_state` returned."""
        raise NotImplementedError


def _public_name(model_type: type) -> str:
    return next(kind.__name__ for kind in model_type.__mro__ if kind.__name__ in bayestensor.__all__)
