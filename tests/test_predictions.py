"""The predictions of a run, which an `Ingester` makes in batches and writes to a sink."""

import json
import math
import signal
import subprocess
import sys
from copy import copy

import numpy as np
import pytest
from planted import assert_same
from regimes import PlantedExperts
from running import eventually, new_model, stored, texts
from scipy.special import ndtr
from voting import PlantedGroups

import streamspec
from streamspec.kernels.forecasts import find_quantile
from streamspec.pipeline import ingest
from streamspec.pipeline.ingest import Ingester
from streamspec.pipeline.sink import encode
from streamspec.pipeline.summary import Summary
from streamspec.records.fields import fields_class, fields_of
from streamspec.records.source import Record

FAMILIES = ["texts", "counts", "votes", "lists", "ratings", "experts"]
SUPERVISED = FAMILIES[2:]
SOME_THOROUGH = ["texts", *(pytest.param(x, marks=pytest.mark.thorough) for x in FAMILIES[1:])]


class ListSink:
    on_too_large = None

    def __init__(self):
        self.messages, self.sizes = [], []

    def write(self, message, key=None):
        self.messages.append(message)

    def write_many(self, messages, keys):
        self.messages += messages
        self.sizes.append(len(messages))

    def flush(self):
        pass


def make_stream(name, n):
    """Return a new model, and n records' values. Users come one after another, as in sessions."""
    crowd = PlantedGroups(2, 12)
    if name == "texts":
        return new_model(), [{"text": text} for text in texts(n)]
    if name == "counts":
        return streamspec.AnchorTopics(3), [dict(streamspec.Tokenizer()(x)) for x in texts(n)]
    if name == "votes":
        votes = crowd.votes(n // 20, 20, concentration=0.1, interleaved=False)
        return streamspec.MixedRankings(2), [x | {"outcome": y} for x, y in votes]
    if name == "lists":
        chosen = [crowd.rng.permutation(min(4 + i // 9, 12))[:3].tolist() for i in range(n)]
        orders = [sorted(x, key=crowd.places[i // 5 % 2].__getitem__) for i, x in enumerate(chosen)]
        values = [{"user": i // 5, "ranking": order} for i, order in enumerate(orders)]
        return streamspec.MixedRankings(2), values
    if name == "ratings":
        rows = crowd.ratings(n // 10, 10, interleaved=False)
        return streamspec.RatingRanker(2), [{"user": u, "item": i, "rating": y} for u, i, y in rows]
    rows = [x | {"target": y} for x, y in PlantedExperts(2, 2).rows(n)]
    for i, row in enumerate(rows):
        row["city"] = f"city{i % 3 + (i > n / 2)}"
        row["target"] += 5 * (i > 0.8 * n)  # which the fast state follows
        if i % 17 == 16:
            del row["x0"]
    return streamspec.SpectralExperts(2), rows


def default_fields(model):
    return fields_of(model.family, fields_class(model.family).default_options())


def open_ingester(model, dead_letters=None):
    sink = ListSink()
    return Ingester(model, default_fields(model), Summary(), dead_letters, sink), sink


def feed(ingester, values):
    for i, value in enumerate(values):
        ingester.ingest(Record(str(i), value))
        ingester.advance_if_full()
    ingester.catch_up()


def answer_one_by_one(model, values, learns=True):
    fields, answers = default_fields(model), []
    for i, value in enumerate(values):
        sample = fields.sample(Record("", value), model)
        answers.append({"position": str(i), **model._answer(sample.question)})
        if learns:
            model.learn_one(*sample.arguments)
    return answers


def assert_alike(found, expected, tolerance=2e-4):
    """Compare answers, whose last digit may differ, and the order of their keys."""
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        assert list(one) == list(other)
        for name, value in other.items():
            is_exact = name in ("ranking", "unknown", "missing")
            assert one[name] == (value if is_exact else pytest.approx(value, abs=tolerance)), one
        shares = list(one["shares"].values())
        assert shares == sorted(shares, reverse=True)


def write_lines(path, values):
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def backlog(monkeypatch):
    """No delay of this machine passes for a pause of the source."""
    monkeypatch.setattr(ingest, "PAUSE_PER_RECORD_SECONDS", math.inf)


@pytest.mark.parametrize("name", ["ratings", "experts"])
def test_a_batch_is_answered_as_if_each_record_came_alone(backlog, name):
    model, values = make_stream(name, 400)
    expected = answer_one_by_one(model.clone(), values)
    ingester, sink = open_ingester(model)
    feed(ingester, values)
    assert max(sink.sizes) > 50
    assert_alike(sink.messages, expected)


@pytest.mark.parametrize("name", ["votes", "lists"])
@pytest.mark.thorough
def test_votes_in_a_batch_are_answered_almost_as_if_each_came_alone(backlog, name):
    model, values = make_stream(name, 1400 if name == "votes" else 600)
    expected = answer_one_by_one(model.clone(), values)
    ingester, sink = open_ingester(model)
    feed(ingester, values)
    assert max(sink.sizes) > 50
    assert len(model.snapshot().ids) == 2
    for key in ("known", "unknown"):
        assert [x.get(key) for x in sink.messages] == [x.get(key) for x in expected]
    pairs = list(zip(sink.messages, expected, strict=True))
    assert_alike(sink.messages[:64], expected[:64])  # before any taste matters
    assert np.mean([a["group"] == b["group"] for a, b in pairs]) > 0.97
    assert np.mean([a.get("ranking") == b.get("ranking") for a, b in pairs]) > 0.97
    assert np.mean([abs(a.get("left_wins", 0) - b.get("left_wins", 0)) for a, b in pairs]) < 0.005


@pytest.mark.parametrize("is_weighted", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_a_slow_stream_of_votes_is_answered_at_once_from_every_vote(monkeypatch, is_weighted):
    monkeypatch.setattr(ingest, "PAUSE_PER_RECORD_SECONDS", 1e-12)
    model, values = make_stream("votes", 300)
    if is_weighted:
        values = [x | {"weight": i % 3, "user": x["user"] or None} for i, x in enumerate(values)]
    expected = answer_one_by_one(model.clone(), values)
    ingester, sink = open_ingester(model)
    feed(ingester, values)
    assert sink.sizes == [1] * 300
    assert_alike(sink.messages, expected)


@pytest.mark.thorough
def test_the_own_deviations_of_voters_are_in_their_answers(monkeypatch):
    rng, model = np.random.default_rng(0), streamspec.MixedRankings(1)
    tastes, values = 3 * rng.normal(size=(20, 60)), []
    for user in rng.integers(20, size=2600).tolist():
        a, b = (3 * user + rng.permutation(6)[:2]) % 60
        outcome = bool(tastes[user, a] - tastes[user, b] > rng.logistic())
        values.append({"user": user, "left": int(a), "right": int(b), "outcome": outcome})
    model.learn_many(values[:2400], [x["outcome"] for x in values[:2400]])
    model.refresh()
    assert model.snapshot().model.deviation_scale
    expected = answer_one_by_one(copy(model), values[2400:])
    for pause, tolerance in ((math.inf, 0.02), (1e-12, 1e-5)):
        monkeypatch.setattr(ingest, "PAUSE_PER_RECORD_SECONDS", pause)
        ingester, sink = open_ingester(copy(model))
        for part in (values[2400:2500], values[2500:]):
            feed(ingester, part)
        pairs = zip(sink.messages, expected, strict=True)
        assert np.mean([abs(a["left_wins"] - b["left_wins"]) for a, b in pairs]) < tolerance


@pytest.mark.parametrize("name", SUPERVISED)
@pytest.mark.thorough
def test_no_answer_depends_on_its_own_target_or_a_later_one(backlog, name):
    model, values = make_stream(name, 400)
    key = {"votes": "outcome", "lists": "ranking", "ratings": "rating", "experts": "target"}[name]
    change = {"outcome": lambda y: not y, "ranking": lambda y: y[::-1]}.get(key, lambda y: 6 - y)
    changed = values[:350] + [x | {key: change(x[key])} for x in values[350:]]
    runs = []
    for stream in (values, changed):
        ingester, sink = open_ingester(model.clone())
        for i, value in enumerate(stream):
            ingester.ingest(Record(str(i), value))
            assert ingester.predictor.events is not None  # as the metrics read the live model
        ingester.catch_up()
        judged = ("expert", "responsibilities", "log_density", "score")  # these are of the target
        runs.append([{k: v for k, v in x.items() if k not in judged} for x in sink.messages])
    assert runs[0][:351] == runs[1][:351]
    assert runs[0][351:] != runs[1][351:]


@pytest.mark.parametrize("name", SOME_THOROUGH)
def test_answers_come_from_the_predictor(backlog, name):
    trained, values = make_stream(name, 160)
    model = trained.clone()
    feed(Ingester(trained, default_fields(trained), Summary()), values[:120])
    ingester, sink = open_ingester(model)
    ingester.predictor = trained
    feed(ingester, values[110:])
    assert_alike(sink.messages, answer_one_by_one(trained, values[110:], learns=False))
    assert sink.messages[0]["shares"]
    assert (model.n_seen, trained.n_seen) == (50, 120)


@pytest.mark.parametrize("name", SOME_THOROUGH)
def test_a_small_file_gets_real_answers_and_gives_the_same_model(tmp_path, name):
    model, values = make_stream(name, 200)
    values = [{"id": i} | x if name == "texts" else x for i, x in enumerate(values)]
    source = write_lines(tmp_path / "in.jsonl", [*values[:150], 7, *values[150:]])
    plain, out = model.clone(), tmp_path / "out.jsonl"
    streamspec.learn(plain, source)
    summary = streamspec.learn(model, source, predictions=out)
    assert (summary.learnt, summary.rejected) == (200, 1)
    assert_same(model.snapshot(), plain.snapshot())
    answers = read_lines(out)
    assert [x["position"] for x in answers] == [f"{source}:{n}" for n in range(1, 202) if n != 151]
    assert all(x["shares"] for x in answers[64:])
    assert name != "texts" or [x["id"] for x in answers] == list(range(200))


def test_a_name_is_known_in_any_spelling_and_only_after_its_first_record(backlog):
    names = [("ann", "tea")] * 40 + [(" bob", 21), ("bob", "21"), (7, "cafe\u0301"), ("7", "café")]
    values = [{"user": user, "item": item, "rating": 3} for user, item in names]
    ingester, sink = open_ingester(streamspec.RatingRanker())
    feed(ingester, values)
    assert_alike(sink.messages, answer_one_by_one(streamspec.RatingRanker(), values))
    assert ["unknown" in x for x in sink.messages[-4:]] == [True, False, True, False]


def test_a_short_burst_after_a_pause_is_answered_at_once(monkeypatch):
    model, values = make_stream("texts", 40)
    now = [0]
    monkeypatch.setattr(ingest, "monotonic", lambda: now[0])
    ingester, sink = open_ingester(model)
    now[0] = 1
    feed(ingester, values)
    assert sink.sizes == [1] * 32 + [8]


def test_a_tick_writes_what_a_burst_has_left(backlog):
    model, values = make_stream("texts", 5)
    ingester, sink = open_ingester(model)
    for value in values:
        ingester.ingest(Record("", value))
        ingester.advance_if_full()
    assert not sink.messages
    ingester.advance_if_stale()
    assert sink.sizes == [5]


def test_texts_that_were_learnt_before_an_error_are_answered(backlog, monkeypatch):
    model, values = make_stream("texts", 100)
    ingester, sink = open_ingester(model)
    monkeypatch.setattr(model._learner, "start_refresh", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        feed(ingester, values)
    ingester.recover()
    assert len(sink.messages) == model.n_seen == 64


@pytest.mark.parametrize("name", ["ratings", "experts"])
def test_a_question_that_is_refused_costs_only_itself(backlog, name):
    model, values = make_stream(name, 60)
    values[55]["city"] = "new"  # so that the experts read the question, and not only the buffer
    expected, letters = answer_one_by_one(model.clone(), values), ListSink()
    ingester, sink = open_ingester(model, letters)
    for i, value in enumerate(values):
        ingester.ingest(Record(str(i), value))
        if i == 55:
            ingester._predictions._batches[-1].questions[-1] = {"x": 1, "item": None}
    ingester.catch_up()
    assert_alike(sink.messages, expected[:55] + expected[56:])
    assert [(x["position"], x["reason"][:25]) for x in letters.messages] == [
        ("55", "learnt, but not predicted")
    ]


@pytest.mark.parametrize("kind", ["TensorTopics", "OnlineNMF", "PersistentTopics"])
@pytest.mark.thorough
def test_other_topic_models_answer_a_batch_as_their_snapshot_does(backlog, kind):
    settings = {} if kind == "PersistentTopics" else {"tokenizer": streamspec.Tokenizer()}
    model, documents = getattr(streamspec, kind)(3, **settings), texts(100)
    documents = documents if settings else [text.split() for text in documents]
    ingester, sink = open_ingester(model)
    feed(ingester, [{"text": x} for x in documents])
    expected = [{"position": str(i), **model.snapshot().answer(x)} for i, x in enumerate(documents)]
    assert_alike(sink.messages, expected)


@pytest.mark.parametrize("probability", [0.5, 0.025, 1e-12])
def test_the_ends_of_an_interval_are_quantiles_of_any_mixture(probability):
    rng = np.random.default_rng(0)
    for _ in range(100):
        weights, means = rng.dirichlet([0.3] * 4), rng.normal(size=4) * 10 ** rng.uniform(-2, 3)
        deviations = 10 ** rng.uniform(-3, 2, 4)
        peaks = np.log(weights / deviations / np.sqrt(2 * np.pi))
        forecast = np.array([weights, means, deviations**2, peaks])
        for side in (-1.0, 1.0):
            y = find_quantile(forecast, probability, side)
            tail = weights @ ndtr(side * (means - y) / deviations)
            assert tail == pytest.approx(probability, rel=1e-6, abs=0)


@pytest.mark.parametrize("name", ["texts", "counts", "experts"])
def test_a_snapshot_answers_a_batch_as_it_does_each_record(name):
    model, values = make_stream(name, 100)
    fields = default_fields(model)
    samples = [fields.sample(Record("", value), model) for value in values]
    for sample in samples[:70]:
        model.learn_one(*sample.arguments)
    snapshot = model.snapshot()
    questions = [x["text"] for x in values] if name == "texts" else [x.question for x in samples]
    questions += {"texts": ["", ["word"]], "counts": [{}], "experts": [{"x": {"x1": 2}}]}[name]
    assert_alike(snapshot.answer_many(questions), list(map(snapshot.answer, questions)))
    assert snapshot.answer_many([]) == []


@pytest.mark.parametrize("given", ["café\n", "\ud800", 2**70, 1.5])
def test_any_id_can_be_encoded(given):
    line = encode({"id": given, "shares": {3: 0.25}})
    assert b"\n" not in line
    assert json.loads(line) == {"id": given, "shares": {"3": 0.25}}


def test_the_file_is_added_to_and_may_not_be_a_source(tmp_path):
    source, out = write_lines(tmp_path / "in.jsonl", [{"text": "tea"}]), tmp_path / "out.jsonl"
    with pytest.raises(ValueError, match="--predictions cannot write"):
        streamspec.learn(new_model(), source, predictions=source)
    out.write_text('{"position":"cut sh')
    streamspec.learn(new_model(), source, predictions=out)
    assert json.loads(out.read_text().splitlines()[1])["position"] == f"{source}:1"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_no_checkpoint_passes_a_prediction_on_a_full_disk(tmp_path):
    with pytest.raises(OSError, match="cannot write to /dev/full"):
        streamspec.learn(new_model(), texts(20), state=tmp_path, predictions="/dev/full")
    assert stored(tmp_path) == 0


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_every_record_has_a_prediction_after_a_kill(tmp_path):
    n, state, out = 30_000, tmp_path / "state", tmp_path / "out.jsonl"
    source = write_lines(tmp_path / "in.jsonl", make_stream("ratings", n)[1])
    learn = f"learn ratings {source} --state {state} --predictions {out} --checkpoint-every 1500"
    with subprocess.Popen([sys.executable, "-m", "streamspec", *learn.split()]) as process:
        try:
            eventually(lambda: stored(state))
        finally:
            process.send_signal(signal.SIGKILL)
    assert out.read_text().count("\n") >= stored(state)
    streamspec.learn(streamspec.RatingRanker(), source, state=state, predictions=out)
    whole = [json.loads(line) for line in out.read_text().splitlines() if line.endswith("}}")]
    assert stored(state) == len({x["position"] for x in whole}) == n
