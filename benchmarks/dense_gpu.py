"""`BayesianTensorTrain` on a GPU: its agreement with main memory, and its time beside TensorLy's there."""

import functools
import math

import numpy as np

import bayestensor as bt
from bayestensor.datasets.synthetic import PAPER_RANKS, PAPER_SHAPE, random_train
from benchmarks.harness import MissingData, table, timed

_ARRAYS = {
    "Paper's array": (PAPER_SHAPE, PAPER_RANKS),
    "100⁴, rank 10": ((100,) * 4, 10),
    "400³, rank 20": ((400,) * 3, 20),
    "10⁸, rank 5": ((10,) * 8, 5),
    "1000³, rank 20": ((1000,) * 3, 20),
    "64⁵, rank 8": ((64,) * 5, 8),
}


@table
def tensor_train_gpu():
    """Tensor train: on a GPU.

    Random trains at 10 dB, as PyTorch tensors on the card. The peer is TensorLy's `tensor_train` on the same
    tensor, with its default or its randomized SVD, whichever is quicker. Milliseconds, the best of three, at
    the true ranks and with default settings. The error is to the clean array, over the peer's. The difference
    is between the default fits on the card and in main memory, relative to their norm.
    """
    torch = _torch()
    for name, (shape, ranks) in _ARRAYS.items():
        truth = random_train(shape, ranks, 0)
        for dtype in (torch.float32, torch.float64):
            noisy = _noisy(truth, dtype)
            peer, cores = min(_peer_runs(noisy, truth.ranks), key=lambda run: run[0])
            given, model = timed(functools.partial(bt.BayesianTensorTrain(truth.ranks).fit, noisy), 3)
            default, found = timed(functools.partial(bt.BayesianTensorTrain().fit, noisy), 3)
            on_host = bt.BayesianTensorTrain().fit(noisy.cpu().numpy()).train_
            yield {
                "Array": name,
                "Bits": torch.finfo(dtype).bits,
                "TensorLy": round(peer * 1e3, 1),
                "Given ranks": round(given * 1e3, 1),
                "Speed-up": round(peer / given, 1),
                "Error": (model.train_ - truth).norm() / (bt.Train(cores) - truth).norm(),
                "Default": round(default * 1e3),
                "Difference": f"{(found.train_ - on_host).norm() / on_host.norm():.0e}",
            }


def _torch():
    try:
        import torch
    except ImportError:
        raise MissingData("PyTorch is not installed") from None
    if not torch.cuda.is_available():
        raise MissingData("there is no GPU")
    return torch


def _noisy(truth, dtype):
    torch = _torch()
    cores = (torch.tensor(core, dtype=dtype, device="cuda") for core in truth.cores)
    clean = functools.reduce(functools.partial(torch.tensordot, dims=1), cores).reshape(truth.shape)
    noise = torch.empty_like(clean).normal_(generator=torch.Generator("cuda").manual_seed(1))
    return clean.add_(noise, alpha=truth.norm() / math.sqrt(10 * truth.size))


def _peer_runs(array, ranks):
    """The seconds and the cores by each SVD that the card can hold."""
    import tensorly
    from tensorly.decomposition import tensor_train

    def cores(svd):
        with tensorly.backend_context("pytorch"):
            factors = tensor_train(array, [1, *ranks, 1], svd=svd).factors
        return [core.cpu().numpy().astype(np.float64) for core in factors]

    for svd in ("truncated_svd", "randomized_svd"):
        try:
            yield timed(functools.partial(cores, svd), 3)
        except RuntimeError:  # The card's memory, or the size of matrix that cuSOLVER takes.
            continue
