"""Data to try the models on: the two papers' synthetic cases, and their real data, fetched on first use."""

from bayestensor.datasets.real import load_amino, load_beijing
from bayestensor.datasets.spectra import fluorescence
from bayestensor.datasets.stations import station_table
from bayestensor.datasets.synthetic import (
    PAPER_RANKS,
    PAPER_SHAPE,
    add_noise,
    paper_array,
    paper_surface,
    random_train,
    surface_first_factor,
    surface_second_factor,
)
from bayestensor.datasets.tucker import tucker_table

__all__ = [
    "PAPER_RANKS",
    "PAPER_SHAPE",
    "add_noise",
    "fluorescence",
    "load_amino",
    "load_beijing",
    "paper_array",
    "paper_surface",
    "random_train",
    "station_table",
    "surface_first_factor",
    "surface_second_factor",
    "tucker_table",
]
