"""Parquet files, and folders of them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset

from bayestensor.files.formats import PARQUET, FileError, reading_as, suffix
from bayestensor.files.tables.cells import Cells
from bayestensor.foundations.storage.parquet import (
    SchemaError,
    dataset_options,
    parquet_files,
    without_row_numbers,
)


def is_parquet(path: Path) -> bool:
    return bool(parquet_files(path)) if path.is_dir() else suffix(path) in PARQUET


def open_parquet(path: Path) -> pyarrow.dataset.Dataset:
    """In a folder, a subfolder named like `station=North` adds that column to its files."""
    files = parquet_files(path)
    with reading_as("Parquet", path):
        try:
            options = dataset_options(path, files)
        except SchemaError as error:
            raise FileError(str(error)) from None
        dataset = pyarrow.dataset.dataset(
            list(map(str, files)),
            options["schema"],
            "parquet",
            partitioning=pyarrow.dataset.partitioning(options["partitioning"], flavor="hive"),
            partition_base_dir=str(path),
        )
    if not dataset.schema.names:
        raise FileError(f"{path} is empty")
    return dataset


def read_parquet(path: Path) -> Cells:
    dataset = open_parquet(path)
    with reading_as("Parquet", path):
        return cells_of(dataset.to_table(), str(path))


def cells_of(table: pa.Table, source: str, first_row: int = 1) -> Cells:
    table = without_row_numbers(table)
    columns = list(map(_with_text, table.columns))
    return Cells(
        source,
        table.column_names,
        columns,
        first_row + np.arange(table.num_rows),
        line_word="row",
        file=source,
    )


def _with_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Older writers store text as bytes, and newer ones as views."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if "binary" not in str(kind).partition("<")[0] and not pa.types.is_string_view(kind):
        return column
    try:
        return column.cast(kind).cast(pa.large_string())
    except pa.ArrowInvalid:
        return column.cast(kind)
