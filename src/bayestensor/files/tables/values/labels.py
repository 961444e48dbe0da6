"""Labels of categories, and the slips of typing that would split one category in two."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayestensor.files.formats import folded
from bayestensor.files.remedies import Refusal, Remedy, flag

_FEW_LABELS = 20


def parse_labels(text: pa.Array) -> pd.Categorical:
    encoded = text.dictionary_encode()
    tidy = np.array([_tidy(label) for label in encoded.dictionary.to_pylist()], dtype=object)
    labels, codes = np.unique(tidy, return_inverse=True)
    return pd.Categorical.from_codes(np.append(codes, -1)[encoded.indices.fill_null(-1).to_numpy()], labels)


def refuse_doubtful_labels(labels: pd.Series, where: Callable[[int], str]) -> None:
    """Refuse text that hardly repeats, as numbers and dates in an unknown form do, and slips of typing."""
    counts = labels.value_counts().loc[lambda counts: counts > 0]
    categorical = flag("categorical", str(labels.name))
    ignore = flag("ignore", str(labels.name))
    remedy = Remedy(changes={"categorical": (str(labels.name),)})
    if len(counts) > max(_FEW_LABELS, 0.7 * counts.sum()):
        row = int(np.argmax(labels.notna()))
        raise Refusal(
            f"{where(row)}: {labels.iloc[row][:60]!r} in column {labels.name!r} is neither a number nor a "
            "date like 2024-01-31, and the column's values hardly repeat. Rewrite them, or leave the column "
            f"out with --modes or {ignore}; if they are labels, add {categorical}",
            remedy,
        )
    commonest: dict[str, str] = {}
    for label in counts.index:
        twin = commonest.setdefault(_gist(label), label)
        if twin != label:
            raise Refusal(
                f"{where(int(np.argmax(labels == label)))}: column {labels.name!r} has {label!r} here and "
                f"{twin!r} elsewhere. Spell them alike, or keep them apart with {categorical}",
                remedy,
            )


def match_known(labels: pd.Series, known: Sequence[Any], verbatim: bool) -> pd.Series:
    """Turn each label into the model's category that it spells. Unseen ones stay as they are."""
    exact = {_tidy(str(category)): category for category in known}
    gists = pd.Series([_gist(spelling) for spelling in exact], dtype=object)
    alike = {} if verbatim else {gists[at]: known[at] for at in gists.drop_duplicates(keep=False).index}
    spellings = map(_tidy, map(str, labels.cat.categories))
    meanings = np.fromiter((exact.get(text, alike.get(_gist(text), text)) for text in spellings), object)
    return pd.Series(meanings[labels.cat.codes], labels.index, dtype=object)


def _tidy(label: str) -> str:
    """The label without the differences that nobody can see, or that a spreadsheet makes by itself."""
    label = " ".join(unicodedata.normalize("NFC", label).replace("\0", "").split())
    if label.lower() in ("true", "false"):
        return label.lower()
    return re.sub(r"^'(?=[-+=@])", "", label)


def _gist(label: str) -> str:
    # Dates of a model's calendar, such as 30 February, are labels too.
    label = re.sub(r"^(\d{4}-\d\d-\d\d)[T ](00:00(:00)?$)?", r"\1 ", label)
    return re.sub(r"^(\d+)\.0+$", r"\1", folded(label)).rstrip(".")
