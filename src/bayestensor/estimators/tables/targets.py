"""A fitted target, and the likelihood that a user asks for."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from bayestensor.entry.likelihoods import LIKELIHOODS, Angle, Likelihood


class Target(NamedTuple):
    name: Hashable
    latents: list[Likelihood]
    """Its own likelihood; or for an angle, those of the cosine and the sine."""
    turn_start: float | None
    """Of an angle: 0 or −180."""
    noise_std: float
    held_out_rmse: dict[str, float]

    @property
    def likelihood(self) -> Likelihood:
        return self.latents[0] if self.turn_start is None else Angle(self.turn_start)


def likelihood_names(given: Any, names: Sequence[Hashable]) -> list[str]:
    """For each target."""
    if isinstance(given, Mapping):
        if unknown := [name for name in given if name not in names]:
            raise ValueError(
                f"likelihood names the target {unknown[0]!r}, but the targets are {list(names)}."
            )
        chosen = [given.get(name, "auto") for name in names]
    else:
        chosen = list(given) if isinstance(given, list | tuple) else [given] * len(names)
    options = ("auto", *LIKELIHOODS)
    if len(chosen) != len(names) or not all(isinstance(each, str) and each in options for each in chosen):
        raise ValueError(f"likelihood must be one of {options}, or one for each target, not {given!r}.")
    return chosen
