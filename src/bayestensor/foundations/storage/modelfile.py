"""The model file: a ZIP archive of one JSON document and the arrays that it refers to.

docs/model-file.md is the specification. Nothing in a file is ever executed, and reading allocates no more
than the file's own size, whatever sizes it declares.
"""

import datetime
import io
import json
import math
import os
import zipfile
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bayestensor.foundations.storage.atomic import atomic_path
from bayestensor.foundations.typing import Array

FORMAT = "bayestensor"
VERSION = 2

_DOCUMENT = "model.json"
_TAG = "$"
_KERNELS = ("Matern", "Periodic", "Trend", "Cycle", "Sum", "Categorical")
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_CALENDAR_TYPES: dict[str, Any] = {
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
}


class ModelFileError(ValueError):
    """The file is not a model that this version can read."""


def write(path: str | os.PathLike[str], content: Mapping[str, Any]) -> None:
    """Write `content` atomically. The same content always gives the same bytes."""
    arrays: list[Array] = []
    document = {"format": FORMAT, "version": VERSION, **_encode(content, arrays)}
    with atomic_path(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The content that `write` was given, and the `version` of its format."""
    with Path(path).open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_archive(archive, size)
        except ModelFileError as error:
            raise ModelFileError(f"{path} {error}") from None
        except Exception as error:
            raise ModelFileError(
                f"{path} is not a bayestensor model file, or is truncated or damaged ({error})"
            ) from error


def _read_archive(archive: zipfile.ZipFile, size: int) -> dict[str, Any]:
    members = archive.infolist()
    if _DOCUMENT not in archive.namelist():
        raise ModelFileError("is not a bayestensor model file")
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ModelFileError("has compressed members, which a bayestensor model file never has")
    if sum(max(member.file_size, member.compress_size) for member in members) > size:
        raise ModelFileError("is damaged: it declares more data than it holds")
    document = json.loads(archive.read(_DOCUMENT))
    if document.pop("format", None) != FORMAT:
        raise ModelFileError("is not a bayestensor model file")
    if (version := document["version"]) > VERSION:
        raise ModelFileError(
            f"has format version {version}, and this bayestensor reads up to {VERSION}; upgrade bayestensor"
        )
    unread = {member.filename: member for member in members}
    return _decode(document, lambda name: _array_from(archive.read(unread.pop(name))))


def _array_from(npy: bytes) -> Array:
    stream = io.BytesIO(npy)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.hasobject:
        raise ModelFileError("holds pickled objects, which are never loaded")
    if math.prod(shape) * max(dtype.itemsize, 1) != len(npy) - stream.tell():
        raise ModelFileError(f"is damaged: an array declares the shape {shape}, which its data does not fill")
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)


def _encode(value: Any, arrays: list[Array]) -> Any:
    """JSON for `value`. Arrays are appended to `arrays`, and referred to by their member's name."""

    def tagged(tag: str, content: Any) -> dict[str, Any]:
        return {_TAG: tag, "value": _encode(content, arrays)}

    match value:
        case np.datetime64() | np.timedelta64():
            return tagged("scalar", np.asarray(value))
        case np.generic():
            return _encode(value.item(), arrays)
        case float() if not math.isfinite(value):
            return tagged("float", str(value))
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_encode(item, arrays) for item in value]
        case tuple() | range():
            return tagged("tuple", list(value))
        case Mapping() if _TAG not in value and all(isinstance(key, str) for key in value):
            return {key: _encode(item, arrays) for key, item in value.items()}
        case Mapping():
            return tagged("dict", [list(pair) for pair in value.items()])
        case np.ndarray() if value.dtype.hasobject:
            return tagged("objects", {"shape": list(value.shape), "items": value.ravel().tolist()})
        case np.ndarray():
            arrays.append(value)
            return tagged("array", f"{len(arrays) - 1}.npy")
        case bytes():
            return tagged("bytes", value.hex())
        case datetime.timedelta():
            return tagged("timedelta", value.total_seconds())
        case np.random.Generator():
            return tagged("Generator", value.bit_generator.state)
        case np.random.RandomState():
            return tagged("RandomState", value.get_state(legacy=False))
    for tag, calendar_type in _CALENDAR_TYPES.items():
        if isinstance(value, calendar_type):
            return tagged(tag, value.isoformat())
    name = type(value).__name__
    if name == "Train":
        return tagged(name, {"cores": [np.asarray(core) for core in value.cores], "order": list(value.order)})
    if name in _KERNELS:
        return tagged(name, vars(value))
    raise TypeError(f"a model file cannot hold a value of type {name}: {value!r}")


def _decode(node: Any, read_array: Callable[[str], Array]) -> Any:
    if isinstance(node, list):
        return [_decode(item, read_array) for item in node]
    if not isinstance(node, dict):
        return node
    if _TAG not in node:
        return {key: _decode(item, read_array) for key, item in node.items()}
    tag, value = node[_TAG], _decode(node["value"], read_array)
    match tag:
        case "array":
            return read_array(value)
        case "scalar":
            return value[()]
        case "objects":
            return np.fromiter(value["items"], dtype=object).reshape(value["shape"])
        case "float":
            return float(value)
        case "tuple":
            return tuple(value)
        case "dict":
            return dict(value)
        case "bytes":
            return bytes.fromhex(value)
        case "timedelta":
            return datetime.timedelta(seconds=value)
        case "Generator" | "RandomState" if value["bit_generator"] in _BIT_GENERATORS:
            return _random_source(tag, value)
        case "Train":
            return import_module("bayestensor.foundations.trains.train").Train(**value)
        case _ if tag in _KERNELS:
            return getattr(import_module("bayestensor.foundations.processes.kernels"), tag)(**value)
        case _ if tag in _CALENDAR_TYPES:
            return _CALENDAR_TYPES[tag].fromisoformat(value)
    raise ModelFileError(f"holds a value of the unknown kind {tag!r}")


def _random_source(tag: str, state: dict[str, Any]) -> np.random.Generator | np.random.RandomState:
    bits = getattr(np.random, state["bit_generator"])()
    if tag == "Generator":
        bits.state = state
        return np.random.Generator(bits)
    legacy = np.random.RandomState(bits)
    legacy.set_state(state)
    return legacy
