"""Which rows are one trial, and what it is called."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hitl_gym.logs.cells import Column
from hitl_gym.support.checks import Array

_SLASH = pa.scalar("/", pa.large_string())


def identify_trials(labels: dict[str, Column]) -> tuple[Array, Array, Array]:
    """Number each stretch's trial in order of appearance; give each trial's label and group.

    `labels` has each stretch's "file" as text, and perhaps its "trial" and "group". A trial's label
    that recurs in another group or file is another trial, and gets that name in front.
    """
    codes, *others = (_numbered(text) for text in labels.values())
    for other in others:
        codes = _numbered(pa.array(codes * len(codes) + other)) if codes.any() else other
    firsts = pa.array(np.maximum.accumulate(codes).searchsorted(np.arange(codes.max() + 1)))
    distinct = {kind: text.take(firsts) for kind, text in labels.items()}
    names = distinct.pop("trial") if "trial" in distinct else distinct.pop("file")
    for kind in ("group", "file"):
        if kind in distinct and len(distinct[kind].unique()) > 1 and _repeats(names):
            names = pc.binary_join_element_wise(distinct[kind], names, _SLASH)
    trials = _as_labels(names)
    return codes, trials, _as_labels(distinct["group"]) if "group" in distinct else trials


def _numbered(values: Column) -> Array:
    return values.dictionary_encode().indices.to_numpy().astype(np.int64)


def _repeats(values: Column) -> bool:
    return len(values.unique()) < len(values)


def _as_labels(text: Column) -> Array:
    """Whole numbers if the labels are such and stay apart as such, and otherwise strings."""
    if pc.all(pc.match_substring_regex(text, r"^-?\d{1,18}([.,]0+)?$")).as_py():
        plain = pc.all(pc.ascii_is_decimal(text)).as_py()
        whole = (text if plain else pc.replace_substring_regex(text, r"[.,]0+$", "")).cast("int64")
        if len(whole.unique()) == len(text.unique()):
            return whole.to_numpy().copy()
    return text.to_numpy(zero_copy_only=False).astype(str)
