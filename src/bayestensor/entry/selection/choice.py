"""The choice of a model, on all rows but one fold: its ranks, and whether it has a field."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bayestensor.entry.data.problem import Problem
from bayestensor.entry.data.resolution import Resolution
from bayestensor.entry.field.field import Field
from bayestensor.entry.field.precision import Precision
from bayestensor.entry.forms import Form
from bayestensor.entry.inference.ascent import Settings, TableFit, put_on, settle
from bayestensor.entry.inference.noise import Noise
from bayestensor.entry.selection.overfitting import gain_on, held_out_gain, held_out_mean
from bayestensor.entry.selection.ranks import search, start
from bayestensor.entry.selection.ranks.search import FEW_SWEEPS, WORTHWHILE
from bayestensor.foundations.probability.comparison import Gain
from bayestensor.foundations.typing import Array

_MOST_ROUNDS = 5
_SHARES = np.linspace(1, 0.125, 8)


class Chosen(NamedTuple):
    fit: TableFit
    limited: bool
    """Whether a limit on the ranks stopped the search."""
    share: float = 1.0
    """The tensor's coefficient in the predictions. The field takes what that leaves."""


@dataclass(frozen=True)
class Choice:
    problem: Problem
    resolution: Resolution
    automatic: bool
    """Whether the ranks are to be chosen."""
    settings: Settings
    alone: Precision | None
    """The field of the target itself, if the model may have a field."""
    is_carried_on: bool = False
    """Whether the tensor has a trend or cycle. The field would not carry its part of those on."""

    def first(self, form: Form) -> Chosen:
        """The best ranks under white noise; or a start under that field, if that rivals the first sweeps.

        Under white noise a tensor would then grow rough functions to do the field's work.
        """
        fit = self._warm(form)
        if self.alone is not None and self.is_outdone(fit):
            return Chosen(self._under(fit, self.alone), limited=False)
        return self._with_best_ranks(fit)

    def under_white_noise(self, form: Form) -> Chosen:
        return self._with_best_ranks(self._warm(form))

    def is_outdone(self, fit: TableFit) -> bool:
        """Or matched, by the field alone. Never with a noise profile, which white noise must learn."""
        if self.alone is None or fit.entries.held_out is None or self.problem.noise_mode is not None:
            return False
        gain = gain_on(fit.entries.held_out, held_out_mean(fit), self._means_alone())
        return gain.value > -gain.standard_error

    def final(self, first: Chosen, needs_field: bool) -> Chosen:
        """With the field learned on the tensor's residuals, in turns; or without, if that is as good."""
        if self.alone is None:
            return first
        joint = self._stacked(self._alternated(first))
        if needs_field:
            return joint
        if isinstance(first.fit.noise, Field):
            if self._outdoes_white_noise(joint):
                return joint
            first = self.under_white_noise(first.fit.form)
        if _is_decisive(gain := self._gain(first.fit, joint)):
            return joint
        # Where held-out rows cannot tell, the bound decides, less Akaike's price of the field's parameters.
        price = len(self.alone.parameters)
        if gain.value <= -gain.standard_error or joint.fit.elbo - first.fit.elbo <= price:
            return first
        # The tensor has swept on meanwhile, and that gain is not the field's.
        white = self._white(joint.fit)
        return joint if joint.fit.elbo - white.elbo > price else first._replace(fit=white)

    def _outdoes_white_noise(self, joint: Chosen) -> bool:
        """Without a whole search under that. A field may stand in for a component, so one round is tried."""
        white = self._white(joint.fit)
        if not _is_decisive(gain := self._gain(white, joint)) or not self.automatic:
            return _is_decisive(gain)
        grown = search.best_ranks(white, self.resolution, self.settings, one_round=True)[0]
        left = self._gain(grown, joint)
        return _is_decisive(left) and left.value > gain.value / 2

    def _gain(self, white: TableFit, joint: Chosen) -> Gain:
        if (rows := white.entries.held_out) is None:
            return Gain(0.0, np.inf)
        return gain_on(rows, held_out_mean(white), self._blended(held_out_mean(joint.fit), joint.share))

    def _warm(self, form: Form) -> TableFit:
        return start.warm_fit(self.problem, self.resolution, form, self.automatic, self.settings)

    def _alternated(self, chosen: Chosen) -> Chosen:
        assert self.alone is not None
        grew = True
        for _ in range(_MOST_ROUNDS):
            fit, has_field = chosen.fit, isinstance(chosen.fit.noise, Field)
            if isinstance(fit.noise, Field):
                inverse = fit.noise.inverse
            else:
                inverse = self.alone.on(fit.entries, white_noise(fit).precision_by_site)
            inverse = inverse.learned(inverse.readings.residuals(fit.entries, fit.moments()))
            rival = Chosen(self._under(fit, inverse), chosen.limited)
            if (has_field and grew) or held_out_gain(fit, rival.fit).value > WORTHWHILE:
                rival = self._with_best_ranks(rival.fit)
            grew = sum(rival.fit.form.ranks) > sum(fit.form.ranks)
            gain = held_out_gain(fit, rival.fit)
            if gain.value > -gain.standard_error or not has_field:
                chosen = rival
            if gain.value < WORTHWHILE / 2:
                break
        return chosen

    def _stacked(self, joint: Chosen) -> Chosen:
        """In the rows that it sees, a tensor takes some of the field's part. Held-out rows say how much.

        The share is the posterior mean under a uniform prior, so where they cannot tell, it is near a half.
        """
        rows = joint.fit.entries.held_out
        if rows is None or self.is_carried_on:
            return joint
        means = held_out_mean(joint.fit)
        blends = [self._blended(means, share) for share in _SHARES]
        best = max(blends, key=lambda blend: gain_on(rows, means, blend).value)
        losses, errors = np.transpose([gain_on(rows, best, blend) for blend in blends])
        # A quadratic loss of z standard errors puts a share 2z of its own from the best.
        chances = special.softmax(-2 * (losses / errors.clip(1e-12)) ** 2)
        return joint._replace(share=float(np.round(chances @ _SHARES, 2)))

    def _blended(self, means: Array, share: float) -> Array:
        return share * means + (1 - share) * self._means_alone()

    def _means_alone(self) -> Array:
        assert self.alone is not None
        return self.alone.at_held_out.mean(self.alone.readings.target)

    def _with_best_ranks(self, fit: TableFit) -> Chosen:
        if self.automatic:
            return Chosen(*search.best_ranks(fit, self.resolution, self.settings))
        if self.resolution.adapt(fit):
            settle(fit, self.settings, FEW_SWEEPS)
        return Chosen(fit, limited=False)

    def _under(self, fit: TableFit, inverse: Precision) -> TableFit:
        fit = replace(fit.copy(), noise=Field(inverse, white_noise(fit)))
        put_on(fit, fit.entries)
        settle(fit, self.settings, 2 * FEW_SWEEPS, FEW_SWEEPS)
        return fit

    def _white(self, fit: TableFit) -> TableFit:
        fit = replace(fit.copy(), noise=white_noise(fit))
        self.resolution.follow(fit)
        settle(fit, self.settings, 2 * FEW_SWEEPS, FEW_SWEEPS)
        return fit


def _is_decisive(gain: Gain) -> bool:
    return gain.value > WORTHWHILE + 2 * gain.standard_error


def white_noise(fit: TableFit) -> Noise:
    noise = fit.noise.white if isinstance(fit.noise, Field) else fit.noise
    assert isinstance(noise, Noise)
    return noise
