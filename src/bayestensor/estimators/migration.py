"""Model files of earlier formats. Whatever only they need lives here."""

from typing import Any


def upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """A model file's content, as the current format has it."""
    if content["version"] == 1:
        upgrade = _array_from_1 if content["model"] == "BayesianTensorTrain" else _table_from_1
        upgrade(content)
    return content


def _array_from_1(content: dict[str, Any]) -> None:
    """The noise had one level, and nothing was recorded of the cells."""
    state = content["state"]
    posterior = state["posterior"]
    noise_std = (
        posterior["traces"]["noise_std"].mean() if state["kind"] == "gibbs" else posterior["noise_std"]
    )
    state.update(noise={"std": float(noise_std)}, record={})


def _table_from_1(content: dict[str, Any]) -> None:
    """Tables are saved as they were."""
