"""Readings that are less evidence than their number: bursts at one point, and stations read many times."""

from dataclasses import replace
from itertools import combinations

from bayestensor.entry.clusters import Clusters, clusters_along
from bayestensor.entry.data.blocks import N_FOLDS
from bayestensor.entry.forms import Form
from bayestensor.entry.inference.ascent import Settings
from bayestensor.entry.problem import Problem, discounting_gain, weighed
from bayestensor.entry.remoteness import ordered_modes

# Pairs at equal coordinates are held out together anyway, and are too few to mislead the fit.
_FEWEST_REPLICATES = 2.5
# A discounted fit follows its own bursts less closely, so it needs this `Gain` at new ones. Equal coordinates
# recur in queries, so there it must halve the squared error.
_NEEDED_GAIN, _NEEDED_GAIN_IF_EQUAL = 0.1, 0.27
_FEWEST_BURSTS_AT_A_STATION = 4


def allowing_for_clusters(problem: Problem, form: Form, settings: Settings) -> Problem:
    """With folds of whole bursts, weights that suit them, and its stations marked."""
    bursts = clusters_along(dict(enumerate(problem.priors)), problem.table, problem.n_entries)
    if bursts is None or (bursts.exact and bursts.size < _FEWEST_REPLICATES):
        return replace(weighed(problem, form, settings), stations=_stations(problem, 1.0))
    literal = weighed(replace(problem, table=bursts.as_folds(problem.table, N_FOLDS)), form, settings)
    discounted = literal.scaled(1 / bursts.size)
    (gain, doubt), _ = discounting_gain(literal, discounted, form, settings)
    needed = max(_NEEDED_GAIN_IF_EQUAL, doubt) if bursts.exact else _NEEDED_GAIN
    return replace(discounted if gain > needed else literal, stations=_stations(problem, bursts.size))


def _stations(problem: Problem, burst_size: float) -> Clusters | None:
    """The largest clusters along any two ordered modes."""
    ordered = [(mode, problem.priors[mode]) for mode in ordered_modes(problem.priors)]
    found = (
        clusters_along(dict(pair), problem.table, problem.n_entries, _FEWEST_BURSTS_AT_A_STATION * burst_size)
        for pair in combinations(ordered, 2)
    )
    return max(filter(None, found), key=lambda clusters: clusters.size, default=None)
