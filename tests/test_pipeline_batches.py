"""Learning texts in batches changes nothing but the speed of a run."""

import json
import signal
from datetime import timedelta
from threading import Event

import pytest
from planted import assert_same, feed, fit
from running import new_model, stored, texts

import streamspec
from streamspec.core.learner import Learner
from streamspec.core.schedule import Schedule
from streamspec.pipeline import text_batch
from streamspec.records.source import Counts, Record, Source

TEXTS = texts(300)


class EndlessSource(Source):
    name, endless = "the texts", True

    def read(self, positions):
        return (Record("", text) for text in TEXTS)


@pytest.mark.parametrize("size", [7, 1000])
def test_texts_among_counts_and_bad_records_give_the_model_of_a_loop(
    bag_kind, size, monkeypatch, tmp_path
):
    monkeypatch.setattr(text_batch, "MAX_TEXTS", size)
    tokenizer = streamspec.Tokenizer()
    model, expected = (bag_kind(3, tokenizer=tokenizer, half_life=timedelta(1)) for _ in range(2))
    rows = [{"text": text, "t": 2e9 + 500 * n} for n, text in enumerate(TEXTS)]
    rows[20]["text"], rows[60]["t"], rows[90]["text"], rows[150]["text"] = 7, "soon", [7], ""
    rows[40] = Counts(tokenizer(TEXTS[40]), t=2e9)
    summary = streamspec.learn(model, rows, time_field="t", state=tmp_path)
    for n in sorted(set(range(300)) - {20, 60, 90}):
        expected.learn_one(rows[n].get("text", rows[n]), rows[n]["t"])
    assert_same(model.snapshot(), fit(expected, []).snapshot())
    letters = map(json.loads, (tmp_path / "rejected.jsonl").read_text().splitlines())
    assert [letter["position"] for letter in letters] == ["item 21", "item 61", "item 91"]
    assert summary.learnt == 297


def test_checkpoints_fall_at_exact_counts(tmp_path):
    seen = []

    def watched_source():
        for n, text in enumerate(TEXTS, 1):
            yield from (text, {"text": 7})
            if n % 130 in (0, 129):
                seen.append(stored(tmp_path))

    streamspec.learn(
        new_model(), watched_source(), state=tmp_path, checkpoint_every=130, checkpoint_seconds=1e6
    )
    assert seen == [0, 130, 130, 260]


def test_an_endless_source_is_refreshed_at_exact_counts(monkeypatch):
    start, counts = Learner.start_refresh, []

    def count_and_start(self, is_provisional=False):
        counts.append(self.n_seen)
        start(self, is_provisional)

    monkeypatch.setattr(Learner, "start_refresh", count_and_start)
    streamspec.learn(new_model(), EndlessSource())
    assert counts == [*(n for n in range(300) if Schedule().is_due_in_endless_stream(n)), 300]


def test_a_signal_saves_the_texts_that_were_waiting(tmp_path):
    def interrupted_source():
        yield from TEXTS[:50]
        signal.raise_signal(signal.SIGTERM)
        yield from TEXTS[50:]

    with pytest.raises(KeyboardInterrupt):
        streamspec.learn(new_model(), interrupted_source(), state=tmp_path)
    assert stored(tmp_path) == 50
    assert streamspec.learn(new_model(), TEXTS, state=tmp_path).learnt == 250


def test_long_texts_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(text_batch, "MAX_CHARACTERS", 1000)
    model, waiting = new_model(), []

    def watched_source():
        for n in range(1, 30):
            yield "word " * 80
            waiting.append(n - model.n_seen)

    streamspec.learn(model, watched_source())
    assert max(waiting) == 3 + 2  # being tokenized, and collected


def test_no_save_passes_over_texts_that_could_not_be_tokenized(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(streamspec.Tokenizer, "count_many", lambda *_: [0] * 10**15)
        with pytest.raises(MemoryError):
            streamspec.learn(new_model(), TEXTS, state=tmp_path)
    streamspec.learn(new_model(), TEXTS, state=tmp_path)
    assert stored(tmp_path) == 300


def test_a_stopped_run_without_a_state_returns_the_model_of_all_that_it_learnt():
    stop, model = Event(), new_model()

    def stopping_source():
        yield from TEXTS[:280]
        stop.set()
        yield from TEXTS[280:]

    learnt = streamspec.learn(model, stopping_source(), stop=stop).learnt
    assert_same(model.snapshot(), feed(new_model(), TEXTS[:learnt]).snapshot())
