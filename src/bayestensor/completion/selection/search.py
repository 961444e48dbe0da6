"""An array with missing cells: the dense engine proposes trains, and the entry engine fits and judges them.

Ranks grow over several rounds, since a train that starts too wide learns the filling of the gaps and is slow
to forget it.
"""

import math
from dataclasses import replace

import numpy as np

from bayestensor.completion.data import GappyArray
from bayestensor.completion.inference import sweeps
from bayestensor.completion.inference.crowding import crowding
from bayestensor.completion.predictive.error_bars import hidden_variance, widening_for
from bayestensor.completion.predictive.posterior import SlicePosterior
from bayestensor.completion.selection.proposals import Proposal, Proposer, shaken
from bayestensor.completion.selection.pruning import without_weakest
from bayestensor.completion.selection.trials import (
    TRIAL_TOL,
    Trial,
    is_overgrown,
    may_be_freed,
    require_room,
    run_trial,
    without_dead,
)
from bayestensor.dense.selection.ranks import Settings
from bayestensor.dense.selection.search import Ranks
from bayestensor.dense.train.reorder import reordered
from bayestensor.dense.train.shapes import feasible_ranks, uniform_ranks
from bayestensor.foundations.trains.orders import Order
from bayestensor.foundations.trains.train import Train

_DEFAULT_MAX_RANK = 64
_NEARLY_COMPLETE = 0.9
_MOST_ROUNDS, _MOST_LEAPS = 24, 3
# A stand-in is worth making again if the noise variance has fallen to this share of what it was.
_CLEANER = 0.9
# A component is tried for removal if its energy is below this many noise variances for each of its numbers.
_DOUBTFUL = 8.0
# Below this share of cells observed, a stand-in is too noisy to show all that the observed cells hold.
_SPARSE = 0.25
# From this crowding on, the cores lean on each other enough to trap a fit.
_CROWDED = 1.25
_SPARE_RANKS = 2
_MOST_SHAKES, _FAILED_SHAKES = 8, 3
# A smaller gain in the ELBO is the same optimum, reached a little better.
_NEW_OPTIMUM = 5.0
# Jammed fits are converged to this share of the tolerance.
_FINER = 0.2
# Jammed fits of clean data are also searched as if this share of its variance were noise.
_NOISIER = 1e-3
# Held-out cells that it takes to tell between models, and to see that a fit has failed.
_FEWEST_TO_CHOOSE, _FEWEST_TO_CHECK = 500, 16
# Sums over the observed cells tell a share of the data's variance from zero reliably down to this.
_COARSE_VARIANCE = 1e-10


class GapSearch:
    """After `run`, `best` is the chosen fit of all observed cells, and `others` has its rivals' ELBO."""

    best: Trial
    converged: bool
    hidden_variance: float
    """What each cell's error may hold beside the posterior variance, over the noise variance."""
    widening: float
    """The factor on the signal's variance that held-out cells call for."""

    def __init__(self, data: GappyArray, ranks: Ranks, order: Order | None, settings: Settings) -> None:
        self.data, self.ranks, self.order, self.settings = data, ranks, order, settings
        self.highest = int(np.max(ranks or settings.max_rank or _DEFAULT_MAX_RANK))
        self.capped = False
        self.others: dict[tuple[Order, tuple[int, ...]], float] = {}
        self._proposer = Proposer(data, ranks, settings)

    def run(self, start: Train | None) -> None:
        data, settings = self.data, self.settings
        if start is not None:
            self.order = self.order or start.order
            start = Train(reordered(start, self.order), self.order) / data.observations.unit
        if self.order is None or self.ranks is None:
            data.hold_out(_FEWEST_TO_CHOOSE)
        else:
            sizes = data.sizes(self.order)
            require_room(
                sizes, uniform_ranks(sizes, self.ranks) if isinstance(self.ranks, int) else self.ranks
            )
        self.choose(start)

        train, fit, _ = self.best
        self.widening = self._widening(start)
        leads = {model: (elbo - fit.elbo) / data.count for model, elbo in self.others.items()}
        leads.pop((train.order, train.ranks), None)
        if data.put_back():
            fit = sweeps.started(data.entries(train.order), train.cores, data.noise, data.may_centre)
        self.converged = sweeps.converge(
            fit, max(settings.tol, TRIAL_TOL), settings.max_iter, settings.report
        )
        self.best = Trial.of(fit, train.order, data)
        if may_be_freed(fit):
            self.best = self._settled(self.best)
        # A rival that leads in the ELBO was ruled out by the held-out cells, or is the same model respelled.
        self.others = {model: fit.elbo + lead * data.count for model, lead in leads.items() if lead < 0}
        self.hidden_variance = hidden_variance(fit, self._limits())

    def choose(self, start: Train | None) -> None:
        """The search alone, on the cells that the data now shows."""
        if self.ranks is None and not self.data.noise.is_known:
            self._search_coarse_then_fine(start)
        else:
            self._search(start)

    def _limits(self) -> tuple[int, ...]:
        """The ranks that the chosen fit was free to reach."""
        if isinstance(self.ranks, tuple):
            return self.ranks
        return uniform_ranks(self.data.sizes(self.best.train.order), self.highest)

    def _widening(self, start: Train | None) -> float:
        """What held-out cells ask of the error bars. If the search held none out, it is run again.

        They are asked where a factorised posterior is least to be trusted: under patches of gaps, in an
        overgrown fit, and where faint components of thin data may be fitted noise.
        """
        data, checked, fit = self.data, self.best, self.best.fit
        hidden = hidden_variance(fit, self._limits())
        is_doubtful = max(data.patch_sides) > 1 or is_overgrown(fit) or (hidden and self.is_thin())
        if self.is_at_floor() or not is_doubtful:
            return 1.0
        if not len(checked.held_out_errors):
            if not data.hold_out(_FEWEST_TO_CHECK):
                return 1.0
            again = GapSearch(data, self.ranks, self.order, self.settings)
            again.choose(start)
            checked = again.best
        stds = SlicePosterior.of(checked.fit, checked.train.order, 1.0).cell_std(
            np.transpose(data.held_out_cells)
        )
        variances = np.square(stds) * data.held_out_weights * fit.noise.precision + hidden
        errors = data.held_out_errors(checked.train) * fit.noise.precision
        if checked is not self.best:
            data.put_back()
        return widening_for(errors, variances)

    def _search_coarse_then_fine(self, start: Train | None) -> None:
        """Settle the ranks with a floor under the noise first.

        On noise-free data the precision would soon be so high that no prior could remove a stray component.
        """
        data, settings, finest = self.data, self.settings, self.data.least_variance
        data.least_variance = max(_COARSE_VARIANCE * data.variance, finest)
        self._search(start)
        was_held, data.least_variance = self.is_at_floor(), finest
        if was_held:
            self.others.clear()
            self.best = self._trial(self.best.train)
            has_stalled = sweeps.converge(self.best.fit, settings.tol, settings.max_iter, settings.report)
            self.best = Trial.of(self.best.fit, self.best.train.order, data)
            if has_stalled and not self.is_at_floor():
                self._search(self.best.train)

    def _search(self, start: Train | None) -> None:
        self._grow(start)
        for _ in range(_MOST_LEAPS):
            is_widest = is_overgrown(self.best.fit) or (self.capped and sweeps.is_slow(self.best.fit))
            if self.is_at_floor() or not self.is_thin() or is_widest or not self._leap():
                break
        if self.ranks is None:
            if may_be_freed(self.best.fit):
                self._shake()
            self._prune()
            if may_be_freed(self.best.fit):
                self._retry_as_noisier()
        elif (
            not self.is_at_floor()
            and crowding(self.best.fit).max() > _CROWDED
            and not is_overgrown(self.best.fit)
        ):
            self._regrow_from_automatic()

    def _regrow_from_automatic(self) -> None:
        """Given ranks leave crowded cores no spare component to get out of a trap with."""
        before, roomier = self.best, replace(self.settings, max_rank=self.highest + _SPARE_RANKS)
        free = GapSearch(self.data, None, before.train.order, roomier)
        free._search(None)
        self._grow(free.best.train)
        if not self._beats(self.best, before):
            self.best = before

    def is_at_floor(self) -> bool:
        return self.best.fit.noise.precision * self.data.least_variance > 0.5

    def _retry_as_noisier(self) -> None:
        """On clean data, jammed cores grow until they pass through the observed cells. Noise stops that."""
        data, finest = self.data, self.data.least_variance
        floor = _NOISIER * data.variance
        if data.noise.is_known or 10 * self.best.noise_std**2 > floor:
            return
        noisier = GapSearch(data, None, self.order, self.settings)
        data.least_variance = floor
        noisier._search(None)
        data.least_variance = finest
        if self._beats(trial := self._settled(self._trial(noisier.best.train)), self.best):
            self.best, self.capped = trial, noisier.capped

    def _shake(self) -> None:
        """Refit from cores with noise added, until several tries in a row reach nothing better.

        A slice with few cells can settle on wrong values, to which its crowded neighbours then adapt.
        """
        rng, failures = np.random.default_rng(0), 0
        self.best = self._settled(self.best)
        for _ in range(_MOST_SHAKES):
            before = self.best
            trial = self._settled(run_trial(self.data, shaken(self._best_alive(), rng), self.settings))
            if self._beats(trial, before):
                self.best = trial
            failures = 0 if self.best.fit.elbo > before.fit.elbo + _NEW_OPTIMUM else failures + 1
            if failures == _FAILED_SHAKES:
                break

    def _settled(self, trial: Trial) -> Trial:
        """Jammed cores creep along valleys where the ELBO is nearly flat, but the gaps' values are not."""
        settings = self.settings
        sweeps.converge(trial.fit, _FINER * settings.tol, settings.max_iter, settings.report)
        return Trial.of(trial.fit, trial.train.order, self.data)

    def is_thin(self) -> bool:
        return self.data.share < _SPARSE or crowding(self.best.fit).max() > _CROWDED

    def _grow(self, start: Train | None) -> None:
        data, highest, is_automatic = self.data, self.highest, self.ranks is None
        level = Train([np.ones((1, size, 1)) for size in data.shape]) * data.mean
        first_cap = 4 if data.share > _NEARLY_COMPLETE else 2
        model, cap = (level, first_cap) if start is None else (start, 2 * max(start.ranks))
        # Until a round has been free to give the model that was asked for, its fit only prepares the next.
        variance, is_settled, can_grow = math.inf, False, True
        self._proposer.defeats.clear()
        for _ in range(_MOST_ROUNDS):
            cap = min(cap, highest)
            # A search for the order is wasted on the first, crudest stand-in.
            order = self.order or (model.order if model is level and cap < highest else None)
            proposals = self._proposer.under_cap(model, order, cap)
            if is_settled and all(self._is_nothing_new(proposal.train) for proposal in proposals):
                break
            is_free = (is_automatic or cap == highest) and order == self.order
            proposal, trial = self._winner(proposals, are_candidates=is_free)
            if is_settled and not self._beats(trial, self.best):
                # A train that was cut to the limit may lose for that alone.
                self.capped |= is_automatic and can_grow and proposal.is_cut
                break
            # Jammed cores lower their residuals for ever, and only held-out cells show what that is worth.
            left = 0.0
            if is_settled and is_automatic and is_overgrown(trial.fit) and len(trial.held_out_errors):
                left = trial.held_out_errors.sum() / self.best.held_out_errors.sum()
            self.best, model, is_settled = trial, trial.train, is_free
            self.capped = is_automatic and (proposal.is_cut or (proposal.wants_more and cap == highest))
            is_full = not is_automatic or max(self._best_alive().ranks) == cap
            can_grow = is_full and cap < highest and not (proposal.is_cut or self.is_at_floor())
            variance, before = trial.noise_std**2, variance
            if left > _CLEANER or (is_settled and not can_grow and variance > _CLEANER * before):
                break
            cap += min(cap, max(4, cap // 2))

    def _leap(self) -> bool:
        """Fit a wider train, as if the noise were lower, and grow again from there. True if that is better.

        With few cells, the components that a model lacks count as noise, and hide each other.
        """
        before = self.best
        alive = self._best_alive()
        given = self.order or tuple(range(alive.ndim))
        for order in sorted({alive.order, given if self._proposer.is_hopeful(given) else alive.order}):
            ranks = alive.ranks if order == alive.order else (max(alive.ranks),) * len(alive.ranks)
            for start in self._proposer.wider(
                before, order, ranks if self.ranks is None else (self.highest,) * len(ranks)
            ):
                wide = run_trial(self.data, start, self.settings, first_precision=10 / before.noise_std**2)
                if wide.noise_std**2 >= _CLEANER * before.noise_std**2:
                    break
                self._grow(wide.train)
                if self._beats(self.best, before):
                    return True
                grown, self.best = self.best, before
                if is_overgrown(grown.fit):
                    return False
        return False

    def _winner(self, proposals: list[Proposal], are_candidates: bool) -> tuple[Proposal, Trial]:
        winner, best = proposals[0], self._trial(proposals[0].train, are_candidates)
        for proposal in proposals[1:]:
            if self._beats(trial := self._trial(proposal.train, are_candidates), best):
                winner, best = proposal, trial
        self._proposer.record(proposals, winner)
        return winner, best

    def _is_nothing_new(self, proposal: Train) -> bool:
        train, fit, _ = self.best
        if (proposal.order, proposal.ranks) != (train.order, train.ranks):
            return False
        return (proposal - train).norm() ** 2 * self.data.share * fit.noise.precision < train.n_parameters

    def _beats(self, trial: Trial, other: Trial) -> bool:
        return trial.beats(other, self.data.least_variance)

    def _prune(self) -> None:
        """Drop what has died, then each bond's weakest component for as long as that is the better model."""
        train, alive = self.best.train, self._best_alive()
        if alive.ranks != train.ranks:
            self.best = self._trial(alive)
        for bond in range(len(train.ranks)):
            while (smaller := self._without_doubtful(bond)) is not None:
                if not self._beats(trial := self._trial(smaller), self.best):
                    break
                self.best = trial
        self.capped &= max(self.best.train.ranks) == max(train.ranks)

    def _best_alive(self) -> Train:
        return without_dead(self.best.train, self.best.noise_std / math.sqrt(self.data.share))

    def _without_doubtful(self, bond: int) -> Train | None:
        train, fit, _ = self.best
        if train.ranks[bond] == 1:
            return None
        cores, loss = without_weakest(fit, bond)
        ranks = [rank - (at == bond) for at, rank in enumerate(train.ranks)]
        smaller = Train(cores, train.order).round(0.0, feasible_ranks(self.data.sizes(train.order), ranks))
        rounding = _COARSE_VARIANCE * fit.entries.energy * fit.noise.precision
        is_faint = loss < _DOUBTFUL * (train.n_parameters - smaller.n_parameters) + rounding
        # The loss is with the other cores held fixed. Crowded cores may make up for all of it.
        return smaller if is_faint or (crowding(fit).max() > _CROWDED and not is_overgrown(fit)) else None

    def _trial(self, start: Train, is_candidate: bool = True) -> Trial:
        trial = run_trial(self.data, start, self.settings, rough=not is_candidate)
        if is_candidate:
            model = (start.order, start.ranks)
            self.others[model] = max(trial.fit.elbo, self.others.get(model, -math.inf))
        return trial
