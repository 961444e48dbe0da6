"""How far the weights of the cells follow the noise model."""

from bayestensor.completion.cell_fit import MOSTLY_HIDDEN, CellFit
from bayestensor.completion.selection.trials import CLEAR_DIFFERENCE
from bayestensor.dense.train.fit import Request
from bayestensor.foundations.probability.comparison import Gain, paired_sums
from bayestensor.foundations.typing import Array

_POWERS = (0.25, 0.5, 1.0)


def weighted(plain: CellFit, rough: CellFit, request: Request) -> CellFit:
    """Residuals are noise and lack of fit. Weights suit the first, but give up where the second is worst.

    So the weights are tried in full, and as their second and fourth roots. If in full they are no worse, the
    residuals act as noise, which may have passed for components: the search is then made again. So it is if
    a `rough` fit, of lower ranks, is better already.
    """
    cells = plain.data.observed

    def errors(fit: CellFit) -> Array:
        return fit.left_out_errors(cells, plain.unit)

    is_uniform = plain.noise.noise.is_uniform
    if is_uniform and (rough.noise.noise.is_uniform or not rough.leaves_plain_noise):
        return plain
    best, half, full = (
        plain if is_uniform else plain.refitted(plain.weighing(plain.data, power)) for power in _POWERS
    )
    # The weights come from these very residuals, which flatters the stronger ones.
    if (gain := Gain.of(paired_sums(errors(best), errors(half)))).value > 0 and gain.is_clear(
        CLEAR_DIFFERENCE
    ):
        best = half
    gain = Gain.of(paired_sums(errors(best), errors(full)))
    weights = rough.data.weights[cells]
    is_rough_better = rough.leaves_plain_noise or errors(rough) @ weights < errors(best) @ weights
    if is_rough_better or gain.value > 0 or not gain.is_clear():
        # A search that ran into the limit on ranks has not yet reached the noise.
        if is_rough_better or not plain.search.capped:
            full = CellFit.searched((rough if is_rough_better else full).weighing(plain.data), request)
        gain = Gain.of(paired_sums(errors(best), errors(full)))
        # Components that were picked from the noise flatter a fit's leave-one-out errors.
        is_smaller = full.trial.train.n_parameters <= best.trial.train.n_parameters
        is_better = gain.value > 0 or (is_smaller and (full.leaves_plain_noise or not gain.is_clear()))
        # In thin data a new search can lose the signal, and its weights then describe that and not the noise.
        has_signal = full.search.hidden_variance < MOSTLY_HIDDEN
        if is_better and has_signal and full.trial.fit.elbo > best.trial.fit.elbo:
            best = full if is_smaller else _unweighted_if_uniform(full, plain)
    return best


def _unweighted_if_uniform(larger: CellFit, plain: CellFit) -> CellFit:
    """The weights may have described no noise, but the components that `plain` lacked."""
    unweighted = larger.refitted(plain.data)
    return unweighted if unweighted.noise.noise.is_uniform else larger
