"""The compiled reader of dicts agrees with the plain one, and leaves Python's objects alone."""

import sys
from collections import Counter, OrderedDict
from types import MappingProxyType

import numpy as np
import pytest
from planted import fit

import streamspec
from streamspec.topics.block import Block
from streamspec.topics.dicts import fill
from streamspec.topics.records import read_one


class Doubled(dict):
    def values(self):
        return [2 * value for value in super().values()]


TOKENS = ["a", "b", "é", "😀", "", "x" * 1000, "y" * 1001, 0, 7, -1, 2**70, 10**1001, ("a", 1)]
COUNTS = [1, 2, 255, 256, 10**12, 0, 0.0, 1e-13, 0.25, 2**24 + 1, True, np.int64(3), np.float32(2)]


def rows_of(block):
    return [dict(zip(*row, strict=True)) for row in block.table().rows()]


@pytest.mark.parametrize("kind", [dict, Counter, OrderedDict, MappingProxyType, Doubled])
def test_both_readers_give_the_same_block(kind):
    rng, compiled, plain = np.random.default_rng(0), Block(), Block()
    for size in rng.integers(5, size=400):
        tokens, counts = (rng.choice(len(pool), size) for pool in (TOKENS, COUNTS))
        x = kind({TOKENS[i]: COUNTS[j] for i, j in zip(tokens, counts, strict=True)})
        compiled.read(x, None)
        plain.append(*read_one(x, None))
    assert rows_of(compiled) == rows_of(plain)
    assert list(compiled.tokens) == list(plain.tokens)


def test_only_a_new_token_gains_a_reference():
    token, count, numbers = "".join("orbit"), float("2.5"), dict.fromkeys(range(300), 0)
    x, arrays = {token: count}, (np.zeros(1, np.int32), np.zeros(1, np.float32))
    before = sys.getrefcount(token), sys.getrefcount(count)
    assert [fill(x, numbers, grows, *arrays, 0) for grows in (False, True, True)] == [0, 1, 1]
    assert (sys.getrefcount(token) - 1, sys.getrefcount(count)) == before
    assert (sys.getrefcount(numbers[token]), arrays[0][0], arrays[1][0]) == (2, 300, 2.5)


def test_nothing_is_written_past_the_end():
    columns, counts = np.full(4, -1, np.int32), np.zeros(4, np.float32)
    fill(dict.fromkeys("abcd", 1), {}, True, columns[:2], counts[:2], 0)
    assert columns.tolist() == [0, 1, -1, -1]


def test_a_prediction_does_not_depend_on_which_reader_took_it(world):
    model = fit(streamspec.AnchorTopics(4), world.documents(300))
    for bag in world.documents(20):
        for x in (bag | {"unheard": 3, "w0": 0}, {word: n / 70 for word, n in bag.items()}):
            assert model.transform_one(x) == model.transform_one(MappingProxyType(x))
