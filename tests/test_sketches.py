"""The sketches against slow references, and the laws of merging and decay."""

import naive
import numpy as np
import pytest
from planted import World
from scipy.sparse import csr_array

from streamspec.sketches.counts import column_sums, row_sums
from streamspec.sketches.extreme_points import ExtremePoints, count_wins, count_wins_screened
from streamspec.sketches.reindexing import Reindexing, sort_columns
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import SecondMoment, WordPairs
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.sketches.vocabulary import Vocabulary

V = 8


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def block(rng, n=60):
    """Documents of 3 to 6 tokens, in groups so that their second moment is positive definite."""
    chances = np.eye(V)[rng.integers(V, size=n)] * 0.9 + 0.1 / V
    counts = rng.multinomial(rng.integers(3, 7, n), chances)
    return csr_array(counts.astype(np.float32)), rng.uniform(0.5, 2, n)


def empty(sketch, size=V):
    return sketch().reindex(Reindexing(np.zeros(0, int), size))


def dense(moment):
    factors = moment.basis * moment.spread[:, None]
    return factors * moment.values @ factors.T


@pytest.mark.parametrize("width", [3, 70])
def test_the_pair_kernel_matches_its_reference(rng, width):
    counts = csr_array((rng.poisson(0.7, (20, V)) * rng.choice([0.3, 1], V)).astype(np.float32))
    arguments = counts, rng.random(20), rng.random(V), np.float32(rng.normal(size=(V, width)))
    pairs, vectors, expected = (
        WordPairs(*arguments[:3]),
        arguments[3],
        naive.pairs_times(*arguments),
    )
    np.testing.assert_allclose(pairs.times(vectors), expected, atol=1e-4)
    np.testing.assert_allclose(pairs.within(vectors), vectors.T @ expected, atol=1e-3)


def test_at_full_rank_the_second_moment_is_exact_through_folds_decay_and_merges(rng):
    blocks = [block(rng) for _ in range(3)]
    a, b, c = (naive.token_moment(*each, 2) for each in blocks)
    first = empty(SecondMoment).update(*blocks[0], V, rng)
    both = first.decay(0.25).update(*blocks[1], V, rng)
    other = empty(SecondMoment).update(*blocks[2], V, rng)
    np.testing.assert_allclose(dense(both), a / 4 + b, atol=1e-3)
    np.testing.assert_allclose(both.totals, (a / 4 + b).sum(axis=0))
    for merged in (both.merge(other, V), other.merge(both, V)):
        np.testing.assert_allclose(dense(merged), a / 4 + b + c, atol=1e-3)
    decayed_first = both.decay(0.1).merge(other.decay(0.1), V)
    np.testing.assert_allclose(dense(decayed_first), dense(merged.decay(0.1)), atol=1e-3)


def test_at_low_rank_it_keeps_the_topics_whatever_the_order(rng):
    world = World()
    counts = world.matrix(4000, concentration=0).astype(np.float32)
    exact = naive.pairs_times(counts, np.full(4000, 1 / 39), np.ones(100), np.eye(100))
    by_topic = np.argsort((counts @ world.topics.T).argmax(axis=1))
    for order in (np.arange(4000), by_topic):
        sketch = empty(SecondMoment, 100)
        for part in np.split(order, 10):
            sketch = sketch.update(counts[part], np.ones(400), 14, rng)
        assert np.linalg.norm(dense(sketch) - exact) < 0.05 * np.linalg.norm(exact)
        assert sketch.supported_rank() == 4


def test_the_third_moment_is_exact_through_rotation_decay_and_merges(rng):
    def sketch(documents):
        basis = rng.normal(size=(V, V)) + 3 * np.eye(V)
        return ThirdMoment.of(*documents, basis, np.linalg.inv(basis).T)

    first, second, frame = block(rng), block(rng), (np.eye(V), np.eye(V))
    merged = sketch(first).decay(0.5).rotate(*frame).merge(sketch(second).rotate(*frame))
    for order, found in enumerate(merged.moments(), 1):
        total = naive.token_moment(*first, order) / 2 + naive.token_moment(*second, order)
        np.testing.assert_allclose(found, total / total.sum(), atol=1e-9)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_fractional_counts_give_moments_that_are_distributions(rng, order):
    counts = csr_array(rng.uniform(0, 3, (20, V)) * (rng.random((20, V)) < 0.8))
    moment = ThirdMoment.of(counts, np.ones(20), np.eye(V), np.eye(V)).moments()[order - 1]
    assert moment.min() > -1e-12
    assert moment.sum() == pytest.approx(1)


def test_the_win_counter_matches_its_reference(rng):
    rows, directions = rng.normal(size=(30, 4)), rng.normal(size=(200, 4))
    np.testing.assert_array_equal(count_wins(rows, directions), naive.wins(rows, directions))


def test_the_extreme_points_are_the_words_of_one_topic(rng):
    counts = World().matrix(5000).astype(np.float32)
    moment = empty(SecondMoment, 100).update(counts, np.ones(5000), 14, rng)
    points = ExtremePoints.recount(moment, (counts > 0).sum(axis=0), 4, rng, True)
    by_owner = np.bincount(points.words // 20, points.solid_angles)
    assert by_owner[:4].min() > 0.15
    assert by_owner[4] < 0.02  # the common pool


def test_a_reservoir_is_bounded_and_unbiased_through_decay_and_merges():
    def of_column(column, n, rng):
        return Reservoir.of(csr_array(np.eye(3)[[column] * n]), np.ones(n), rng)

    estimates = []
    for rng in map(np.random.default_rng, range(100)):
        old = of_column(0, 500, rng).merge(of_column(1, 1000, rng), 900).decay(0.2)
        sample = old.merge(of_column(2, 200, rng), 900)
        assert sample.rows.shape[0] <= 100
        estimates.append(sample.unbiased_weights @ sample.rows)
    np.testing.assert_allclose(np.mean(estimates, axis=0), [100, 200, 200], rtol=0.06)


@pytest.mark.parametrize("kept", [0, 3, V])
def test_moving_columns_matches_dense_indexing(rng, kept):
    counts, sources = block(rng)[0], rng.permutation(V)[:kept]
    targets = np.full(V, -1)
    targets[sources] = np.arange(kept)
    moved = Reindexing(targets, kept).columns(counts)
    np.testing.assert_array_equal(moved.toarray(), counts.toarray()[:, sources])


def tally(**frequencies):
    values = np.array(list(frequencies.values()), float)
    return Vocabulary(tuple(frequencies), values, values, len(values))


def test_a_word_waits_until_it_beats_the_weakest_and_rows_follow_their_words():
    vocabulary = Vocabulary().merge(tally(apple=10, berry=4, cherry=10), 3).vocabulary
    vocabulary = vocabulary.merge(tally(damson=4), 3).vocabulary
    assert vocabulary.words == ("apple", "berry", "cherry")
    union = vocabulary.merge(tally(damson=4, apple=1), 3)
    assert union.vocabulary.words == ("apple", "cherry", "damson")
    assert union.mine.rows(np.array([1, 2, 3])).tolist() == [1, 3, 0]
    assert union.theirs.columns(csr_array([[7, 5]])).toarray().tolist() == [[5, 0, 7]]
    pinned = vocabulary.merge(tally(damson=4), 3, pinned=lambda: np.array([1])).vocabulary
    assert pinned.words == vocabulary.words


def test_a_full_waiting_room_still_lets_a_steady_newcomer_through():
    vocabulary = tally(**{f"old{i}": 30 if i < 5 else 20 for i in range(10_005)})
    vocabulary = Vocabulary().merge(vocabulary, 5).vocabulary
    for _ in range(30):
        vocabulary = vocabulary.merge(tally(newcomer=3), 5).vocabulary
        assert len(vocabulary.tokens) <= 10_005
    assert "newcomer" in vocabulary.words


@pytest.mark.parametrize("width", [1, 64, 4097, 300_000])
def test_the_entry_loops_match_scipy(rng, width):
    starts = np.append(0, np.cumsum(rng.integers(0, 200, 30) * (rng.random(30) < 0.8)))
    columns = np.append(rng.integers(width, size=starts[-1] - 1), width - 1)
    values, weights = np.float32(rng.integers(0, 9, starts[-1])), rng.random(30)
    matrix = csr_array((values, columns, starts), (30, width))
    np.testing.assert_allclose(row_sums(matrix), matrix.sum(axis=1))
    np.testing.assert_allclose(column_sums(weights, matrix), weights @ matrix)
    ordered = sort_columns(matrix)
    matrix.sum_duplicates()
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(ordered, part), getattr(matrix, part))


def test_screening_keeps_a_corner_that_is_close_to_the_centre(rng):
    mixes = np.vstack([np.eye(6), rng.dirichlet([9, 1, 1, 1, 1, 1], 3000)])
    rows, directions = np.float32(mixes @ rng.normal(size=(6, 6))), rng.normal(size=(192, 6))
    wins = count_wins_screened(rows, directions)
    np.testing.assert_array_equal(wins, count_wins(rows, directions))
    assert np.flatnonzero(wins).tolist() == list(range(6))
