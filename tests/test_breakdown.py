"""The counts of records by group and topic."""

from collections import Counter

import numpy as np
import pandas as pd

from streamspec.report.breakdown import Breakdown


def count(pairs, **settings):
    breakdown = Breakdown(**settings)
    for group, topic in pairs:
        breakdown.add(group, topic)
    return breakdown


def test_the_table_agrees_with_a_crosstab():
    rng = np.random.default_rng(0)
    groups, topics = rng.choice(list("abcd"), 500, p=[0.1, 0.5, 0.25, 0.15]), rng.choice(3, 500)
    table = count(zip(groups, topics.tolist(), strict=True)).table([0, 1, 2, 9])
    assert (table.groups, table.ids, table.max_undercount) == (list("bcda"), [0, 1, 2, 9], 0)
    rows = pd.DataFrame(table.columns({i: f"label {i}" for i in table.ids}))
    assert set(rows[rows.topic == 9].share_of_topic) == {0}
    found = rows[rows.topic != 9].pivot(index="group", columns="topic")
    assert np.array_equal(found.records, pd.crosstab(groups, topics))
    for name, axis in ("share_of_group", "index"), ("share_of_topic", "columns"):
        assert np.allclose(found[name], pd.crosstab(groups, topics, normalize=axis), atol=1e-4)


def test_missing_values_are_one_group_and_rare_groups_another():
    gaps = [(gap, 0) for gap in (None, "", "  ", np.nan, pd.NA, pd.NaT)]
    table = count([*gaps, (1, 0), (1.0, None), ("1", 0), ("b", 0), ("c", None)]).table([0], 1)
    assert table.groups == ["1", "(others)", "(missing)"]
    assert (table.ids, table.counts.tolist()) == ([0, None], [[2, 1], [1, 1], [6, 0]])
    assert Breakdown().table([0, 1]).counts.shape == (0, 2)


def test_many_groups_take_bounded_memory_and_the_large_ones_are_found_even_if_they_come_late():
    pairs = [(f"early {i % 60}", 0) for i in range(600)]
    pairs += [("late" if i % 20 == 0 else f"once {i}", i % 3) for i in range(6000)]
    breakdown = count(pairs, capacity=100)
    table = breakdown.table([0, 1, 2], 5)
    assert len(breakdown._named) == len(breakdown._undercounts) <= 100
    assert table.groups[0] == "late"
    assert 0 <= 300 - table.counts[0].sum() <= table.max_undercount
    assert dict(enumerate(table.counts.sum(axis=0))) == Counter(topic for _, topic in pairs)


def test_long_names_are_cut_and_stay_apart():
    groups = count([("x" * 5000 + end, 0) for end in "ab\ud800"]).table([0]).groups
    assert len(set(groups)) == 3
    assert {len(name) for name in groups} == {200}
