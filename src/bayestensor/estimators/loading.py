"""Reading a saved model."""

import os
from typing import Any

import bayestensor
from bayestensor.estimators.migration import upgraded
from bayestensor.foundations.storage import modelfile

_MODELS = ("BayesianCP", "BayesianTensorTrain", "FunctionalCP", "FunctionalTensorTrain", "FunctionalTucker")


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model written by `save`.

    Parameters
    ----------
    path : str or path
        A model file of this or an earlier version. Nothing in it is executed.

    Returns
    -------
    The fitted estimator. It predicts bit for bit what the saved one did.

    Raises
    ------
    ValueError
        If the file is foreign, damaged, or in a newer format.
    """
    content = modelfile.read(path)
    name = content.get("model")
    if name not in _MODELS:
        raise modelfile.ModelFileError(
            f"{path} holds an unknown kind of model, {name!r}; upgrade bayestensor"
        )
    model_type = getattr(bayestensor, name)
    try:
        content = upgraded(content)
        model = model_type(**content["parameters"])
        model._restore(content["state"])
        model.notes = dict(content["notes"])
    except (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError) as error:
        raise modelfile.ModelFileError(f"{path} is damaged: it is not a whole {name} ({error!r})") from error
    return model
