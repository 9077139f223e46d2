"""Dicts of counts, which are read in bulk, give what reading them entry by entry would."""

import pickle
from collections import Counter, OrderedDict
from types import MappingProxyType

import numpy as np
import pytest
from planted import fit

import streamspec
from streamspec.topics.buffer import DocumentBuffer
from streamspec.topics.records import read_one


class Doubled(dict):
    def values(self):
        return [2 * value for value in super().values()]

    def items(self):
        return zip(self, self.values(), strict=True)


TOKENS = ["a", "b", "é", "😀", "", "x" * 1000, "y" * 1001, 0, 7, -1, 2**70, 10**1001, ("a", 1)]
COUNTS = [1, 2, 255, 256, 10**11, 0, 0.0, 1e-13, 0.25, 2**24 + 1, True, np.int64(3), np.float32(2)]


def rows_of(buffer):
    return [dict(zip(*row, strict=True)) for row in buffer.to_table().rows()]


def read_entry_by_entry(x):
    kept = ((t, n) for t, n in x.items() if n >= 1e-12 and len(str(t)) <= 1000)
    return {token: np.float32(count) for token, count in kept}


@pytest.mark.parametrize("kind", [dict, Counter, OrderedDict, MappingProxyType, Doubled])
def test_the_buffer_holds_what_a_plain_reader_finds(kind):
    rng, buffer, expected = np.random.default_rng(0), DocumentBuffer(), []
    for size in rng.integers(5, size=400):
        tokens, counts = (rng.choice(len(pool), size) for pool in (TOKENS, COUNTS))
        x = kind({TOKENS[i]: COUNTS[j] for i, j in zip(tokens, counts, strict=True)})
        buffer.append(*read_one(x, None))
        expected.append(read_entry_by_entry(x))
    assert rows_of(buffer) == expected
    assert buffer.to_table().tokens == list(dict.fromkeys(t for row in expected for t in row))


def test_new_tokens_are_kept_in_plain_types():
    buffer = DocumentBuffer()
    buffer.append(*read_one({"a": 1, np.str_("b"): 2, np.int64(3): 3}, None))
    assert list(map(type, buffer.to_table().tokens)) == [str, str, int]


@pytest.mark.parametrize(
    "entry",
    [{None: 1}, {1.5: 1}, {("a", None): 1}]
    + [{"c": count} for count in (-1, -0.5, np.nan, np.inf, 10**12 + 1, 10**400, None, "many")],
)
def test_a_bad_entry_changes_nothing(entry):
    buffer, untouched = DocumentBuffer(), DocumentBuffer()
    with pytest.raises(streamspec.BadRecord):
        buffer.append(*read_one({"new": 1, **entry, "newer": 2}, None))
    for each in (buffer, untouched):
        each.append(*read_one({"a": 1, "b": 2}, None))
    assert pickle.dumps(buffer) == pickle.dumps(untouched)


def test_a_prediction_does_not_depend_on_the_types_of_the_counts(world):
    model = fit(streamspec.AnchorTopics(4), world.documents(300))
    for bag in world.documents(20):
        for x in (bag | {"unheard": 3, "w0": 0}, {word: n / 70 for word, n in bag.items()}):
            unusual = MappingProxyType({word: np.float64(n) for word, n in x.items()})
            assert model.transform_one(x) == model.transform_one(unusual)
