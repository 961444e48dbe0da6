"""`BayesianCP` against the CP routines of TensorLy and pyttb."""

import logging
import signal
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy.io

import bayestensor as bt
from bayestensor.dense.cp.inference.products import full_array
from benchmarks.cp_accuracy import amino, dorrit
from benchmarks.harness import Rows, data_path, table, timed

_MOST_SECONDS = 12.0


def made_up(shape, rank, nonnegative, missing=0.0):
    """An array at 20 dB and its truth, from uniform or normal loadings."""
    rng = np.random.default_rng(0)
    truth = full_array([(rng.random if nonnegative else rng.standard_normal)((size, rank)) for size in shape])
    noisy = bt.datasets.add_noise(truth, 20, rng)[0]
    noisy[rng.random(shape) < missing] = np.nan
    return noisy, truth


def sugar():
    return scipy.io.loadmat(data_path("arrays/sugar.mat"))["X"]


def peers(X, rank, nonnegative) -> Iterator[tuple[str, Callable]]:
    """Each routine that takes this case, at its defaults, the likeliest winner first."""
    import pyttb
    from pyttb.gcp import handles, optimizers
    from tensorly import decomposition

    def by_pyttb(routine, *arguments, **options):
        np.random.seed(0)  # noqa: NPY002
        model = routine(tensor, rank, *arguments, printitn=0, **options)[0]
        return model.weights, model.factor_matrices

    values, mask = np.nan_to_num(X), ~np.isnan(X) if np.isnan(X).any() else None
    tensor = pyttb.tensor(values)
    if mask is None and not nonnegative:
        yield "pyttb cp_als", partial(by_pyttb, pyttb.cp_als)
    options = {"random_state": 0} | ({} if mask is None else {"mask": mask.astype(float)})
    names = (
        ["non_negative_parafac_hals"] * (mask is None) + ["non_negative_parafac"]
        if nonnegative
        else ["parafac"]
    )
    for name in names:
        for init in ("random", "svd"):
            yield (
                f"TensorLy {name}, {init}",
                partial(getattr(decomposition, name), values, rank, init=init, **options),
            )
    if mask is None and nonnegative:
        routine = partial(decomposition.constrained_parafac, non_negative=True, init="random", **options)
        yield "TensorLy constrained_parafac", partial(routine, values, rank)
    objective = handles.gaussian, handles.gaussian_grad, 0 if nonnegative else -np.inf
    weights = None if mask is None else pyttb.tensor(mask.astype(float))
    yield "pyttb gcp_opt", partial(by_pyttb, pyttb.gcp_opt, objective, optimizers.LBFGSB(), mask=weights)


def within(seconds, call):
    """The best of up to five timings and the result; None for it if the first takes more than `seconds`."""

    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        first, result = timed(call)
    except TimeoutError:
        return seconds, None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return min(first, timed(call, min(4, int(1 / first)))[0] if first < 1 else first), result


def given_rank(cases) -> Rows:
    logging.disable(logging.WARNING)  # pyttb warns of a copy in every step.
    for name, rank, make in cases:
        for nonnegative in (False, True):
            X, truth = make(nonnegative)

            def error(weights, factors, truth=truth):
                return float(
                    np.sqrt(np.nanmean((full_array([factors[0] * weights, *factors[1:]]) - truth) ** 2))
                )

            model = bt.BayesianCP(rank, nonnegative=nonnegative, noise="uniform", random_state=0)
            ours = timed(partial(model.fit, X), 10 if X.size < 1e6 else 2)[0]
            fastest, result, winner = _MOST_SECONDS, None, "none in time"
            with warnings.catch_warnings(action="ignore"):
                for peer, call in peers(X, rank, nonnegative):
                    seconds, found = within(fastest, call)
                    if found is not None and seconds < fastest:
                        fastest, result, winner = seconds, found, peer
            yield {
                "array": name,
                "non-negative": nonnegative,
                "ours, s": ours,
                "fastest peer": winner,
                "its s": fastest,
                "ratio": fastest / ours,
                "our RMSE": f"{error(model.weights_, model.factors_):.6g}",
                "its RMSE": None if result is None else f"{error(*result):.6g}",
            }


@table
def cp_given_rank() -> Rows:
    """CP at a given rank, with uniform noise.

    Beside the fastest routine of TensorLy and pyttb with the same constraint. A routine is stopped once it
    has run longer than the fastest so far, or 12 s. The RMSE is to real data, or else to the truth.
    """
    yield from given_rank(
        [
            ("amino, rank 3", 3, lambda _: (amino()[0],) * 2),
            ("sugar with its gaps, rank 4", 4, lambda _: (sugar(),) * 2),
            ("200³, rank 10", 10, partial(made_up, (200,) * 3, 10)),
            ("60⁴, rank 8", 8, partial(made_up, (60,) * 4, 8)),
        ]
    )


@table
def cp_given_rank_with_gaps() -> Rows:
    """The same for a large array with 30% of its cells missing."""
    yield from given_rank([("60⁴, rank 8, 30% missing", 8, partial(made_up, (60,) * 4, 8, missing=0.3))])


@table
def cp_default_fit() -> Rows:
    """The whole default fit, beside TensorLy's `parafac` at ranks 1 to 8 with three random starts each."""
    from tensorly.decomposition import parafac

    made = bt.datasets.fluorescence(8, random_state=0)[0].to_numpy()
    for name, X in {"amino": amino()[0], "Dorrit": dorrit()[0], "sugar": sugar(), "made up": made}.items():
        ours, model = timed(partial(bt.BayesianCP(random_state=0).fit, X), 2)
        errors = timed(partial(model.factor, 1, return_std=True))[0]
        mask = np.isfinite(X).astype(float) if np.isnan(X).any() else None
        fit = partial(parafac, np.nan_to_num(X), init="random", mask=mask)
        theirs = sum(
            timed(partial(fit, rank, random_state=seed))[0] for rank in range(1, 9) for seed in range(3)
        )
        yield {
            "array": name,
            "components": model.ranks_[0],
            "ours, s": ours,
            "first error bars, s": errors,
            "TensorLy, s": theirs,
            "ratio": theirs / ours,
        }
