"""Parquet files, and folders of them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset

from bayestensor.files.formats import PARQUET, FileError, reading_as, suffix
from bayestensor.files.tables.cells import Cells


def is_parquet(path: Path) -> bool:
    if path.is_dir():
        return any(suffix(member) in PARQUET for member in path.rglob("*"))
    return suffix(path) in PARQUET


def open_parquet(path: Path) -> pyarrow.dataset.Dataset:
    """In a folder, a subfolder named like `station=North` adds that column to its files."""
    with reading_as("Parquet", path):
        dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
    if not dataset.schema.names:
        raise FileError(f"{path} is empty")
    return dataset


def read_parquet(path: Path) -> Cells:
    dataset = open_parquet(path)
    with reading_as("Parquet", path):
        return cells_of(dataset.to_table(), str(path))


def cells_of(table: pa.Table, source: str, first_row: int = 1) -> Cells:
    # pandas saves a row index that has no name as a column.
    table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
    return Cells(
        source, table.column_names, table.columns, first_row + np.arange(table.num_rows), line_word="row"
    )
