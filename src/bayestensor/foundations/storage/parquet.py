"""Which files make up a Parquet data set, and the one schema in which all of them are read."""

import glob
import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

SUFFIXES = (".parquet", ".pq", ".parq")

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PADDED_NUMBERS = ("month", "week", "day", "hour", "minute")
# A leading zero, or more digits than a float holds, makes a code and not a quantity.
_PARTITION_TYPES = {
    r"-?(0|[1-9]\d{0,14})": pa.int64(),
    r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]\d+)?": pa.float64(),
    r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?": pa.timestamp("ns"),
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:?\d\d)": pa.timestamp("ns", "UTC"),
}


class SchemaError(ValueError):
    """The files of one data set disagree about a column."""


def parquet_files(path: Path) -> list[Path]:
    """A file, or the Parquet files of a folder or pattern, in the order of their numbers."""
    if path.is_file():
        return [path]
    if path.is_dir():
        files = [file for file in path.rglob("*") if _is_member(file, path)]
    else:
        files = [file for found in glob.glob(str(path)) for file in parquet_files(Path(found))]  # noqa: PTH207
    return sorted(files, key=natural_order)


def natural_order(path: Path) -> list[Any]:
    """A key by which `s2` comes before `s10`."""
    return [(int(part), part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", str(path)))]


def dataset_options(path: Path, files: list[Path]) -> dict[str, pa.Schema]:
    """The `schema` of all the files' columns, and that of the `partitioning`: folders like `station=7`."""
    schemas = {file: pyarrow.parquet.read_schema(file) for file in files}
    fields: dict[str, pa.Field] = {}
    for file, schema in schemas.items():
        for field in schema:
            fields[field.name] = _merged(fields.get(field.name, field), field, file)
    first = schemas[files[0]]
    # pandas records the type of a column that it has turned into folder names.
    labels = [
        column["name"]
        for column in (first.pandas_metadata or {}).get("columns", [])
        if column["pandas_type"] in ("unicode", "categorical") or column["numpy_type"] in ("str", "string")
    ]
    partitions = _partition_values(path, files)
    for name, values in partitions.items():
        fields.setdefault(name, pa.field(name, pa.string() if name in labels else _type_of(name, values)))
    return {
        "schema": pa.schema(fields.values(), _pandas_metadata(first, fields)),
        "partitioning": pa.schema(fields[name].with_type(_plain(fields[name].type)) for name in partitions),
    }


def without_row_numbers(table: pa.Table) -> pa.Table:
    """pandas saves a row index that has no name as a column."""
    return table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])


def _pandas_metadata(first: pa.Schema, fields: dict[str, pa.Field]) -> dict[str, str] | None:
    """That of the first file, but for columns to which folder names or other files give another type."""
    if (described := first.pandas_metadata) is None:
        return None
    kept = [field.name for field in first if field.type == fields[field.name].type] + described[
        "index_columns"
    ]
    columns = [own for own in described["columns"] if own.get("field_name", own["name"]) in kept]
    return {"pandas": json.dumps(described | {"columns": columns})}


def _is_member(file: Path, folder: Path) -> bool:
    if not file.is_file() or any(part.startswith((".", "_")) for part in file.relative_to(folder).parts):
        return False
    if file.suffix.lower() in SUFFIXES:
        return True
    # Hive gives its files no suffix.
    with file.open("rb") as stream:
        return stream.read(4) == b"PAR1"


def _merged(known: pa.Field, field: pa.Field, file: Path) -> pa.Field:
    if known.type == field.type:
        return known.with_nullable(True)
    types = [_plain(known.type), _plain(field.type)]
    if all(getattr(kind, "tz", None) for kind in types):
        types = [pa.timestamp(kind.unit, "UTC") for kind in types]
    try:
        schemas = [pa.schema([(field.name, kind)]) for kind in types]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0)
    except pa.ArrowException:
        is_time = all(map(pa.types.is_timestamp, types))
        raise SchemaError(
            f"The column {field.name!r} holds {field.type} in {file}, but {known.type} in the files before "
            f"it. Give all of them {'a time zone, or none' if is_time else 'the same type'}"
        ) from None


def _plain(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _partition_values(path: Path, files: list[Path]) -> dict[str, set[str]]:
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    values: dict[str, set[str]] = {}
    for file in files:
        for folder in Path(os.path.relpath(file.parent, root)).parts:
            if "=" in folder:
                name, value = map(unquote, folder.split("=", 1))
                values.setdefault(name, set()).update({value} - {_NULL_PARTITION})
    return values


def _type_of(name: str, values: set[str]) -> pa.DataType:
    if name.lower() in _PADDED_NUMBERS and all(re.fullmatch("[0-9]{1,3}", value) for value in values):
        return pa.int64()
    for pattern, kind in _PARTITION_TYPES.items():
        if all(re.fullmatch(pattern, value, re.ASCII) for value in values):
            return kind
    return pa.string()
