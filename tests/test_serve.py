"""`streamspec serve`, as a real process on loopback."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from urllib.request import urlopen

import pytest
from planted import World, fit
from receivers import every_kind
from regimes import PlantedExperts
from running import ask, eventually, free_port, metrics, new_model, texts
from voting import PlantedGroups

import streamspec
from streamspec.pipeline.export import Exporter
from streamspec.serve.watcher import SnapshotWatcher

TEXTS = texts(500)


@contextmanager
def server_process(path, *options, **popen_options):
    port = free_port()
    command = [sys.executable, "-m", "streamspec", "serve", path, "--listen", str(port), *options]
    with subprocess.Popen(command, **popen_options) as process:
        try:
            eventually(lambda: process.poll() is not None or ask(port, "/healthz")[0] == 200)
            yield port, process
        finally:
            process.terminate()


@contextmanager
def serving(path, *options, **popen_options):
    with server_process(path, *options, **popen_options) as (port, process):
        yield port
    assert os.name != "posix" or process.returncode == 0


def post(port, body, path="/predict"):
    status, text = ask(port, path, json.dumps(body).encode())
    return status, json.loads(text)


@pytest.fixture(scope="module")
def model():
    return fit(new_model(), [*TEXTS, "word1 swordfish"])


@pytest.fixture(scope="module")
def port(model, tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    model.save(state / "model.safetensors")
    with serving(state, "--max-request-bytes", "100000", "--allow-host", "topics.example") as port:
        yield port


def test_predictions_are_those_of_the_model(port, model):
    _, one = post(port, {"text": TEXTS[0], "id": "\ud800"})
    assert (one["id"], one["topic"]) == ("\ud800", model.predict_one(TEXTS[0]))
    shares = {f"topic_{topic}": share for topic, share in one["shares"].items()}
    assert shares == pytest.approx(model.transform_one(TEXTS[0]), abs=1e-3)
    records = [{"counts": model.tokenizer(text)} for text in TEXTS[:20]]
    _, many = post(port, {"records": records}, "/predict/batch")
    assert [x["topic"] for x in many["predictions"]] == [model.predict_one(x) for x in TEXTS[:20]]


@pytest.mark.thorough
def test_persistent_topics_take_tokens_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(World, "ordered", True)
    stream = World(3, 6, 2).documents(400)
    model = fit(streamspec.PersistentTopics(3), stream)
    model.save(tmp_path / "model.safetensors")
    with serving(tmp_path) as port:
        for body in ({"tokens": stream[0]}, {"text": " ".join(stream[0])}):
            assert post(port, body)[1]["topic"] == model.predict_one(stream[0])
        assert post(port, {"counts": {"w0": 1}})[0] == 422
        assert json.loads(ask(port, "/model")[1])["runs"]["aligned"] is True


@pytest.mark.thorough
def test_words_that_json_keys_cannot_be_get_the_answers_of_the_library(tmp_path):
    world, exporter = World(3, prefix="word"), Exporter(tmp_path, keep=1)
    numbers, pairs = list(range(len(world.words))), [("new", word) for word in world.words]
    with serving(tmp_path) as port:
        for model, words, keys in (
            (streamspec.AnchorTopics(3), numbers, numbers),
            (streamspec.OnlineNMF(3), numbers, numbers),
            (streamspec.AnchorTopics(3), pairs, list(map("_".join, pairs))),
        ):
            world.words, key_of = words, dict(zip(words, keys, strict=True))
            snapshot = fit(model, documents := world.documents(300)).snapshot().shareable()
            number = exporter.publish(snapshot)["number"]
            eventually(lambda number=number: metrics(port)["snapshot_number"] == number)
            for document in documents[:5]:
                expected = {**snapshot.answer(document), "snapshot": number}
                counts = {key_of[word]: count for word, count in document.items()}
                assert expected["topic"] is not None
                assert post(port, {"counts": counts})[1] == json.loads(json.dumps(expected))
            batch = post(port, {"records": [{"counts": counts}] * 2}, "/predict/batch")[1]
            assert [answer["topic"] for answer in batch["predictions"]] == [expected["topic"]] * 2


def test_the_model_is_described_without_its_rare_tokens(port, model):
    described = json.loads(ask(port, "/model?words=3")[1])
    assert {x["id"]: x["words"] for x in described["topics"]} == model.snapshot().top_words(3)
    assert "swordfish" in str(model.snapshot().top_words(1000))
    assert "swordfish" not in ask(port, "/model?words=1000")[1]


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/predict", b'{"text": 7}', 422, "either text, as a string, or counts"),
        ("/predict", b'{"text": "cut', 422, "JSON"),
        ("/predict", b'{"counts": {"a": NaN}}', 422, "counts must be"),
        ("/predict", b"\xff\xfe\xfd", 400, "body"),
        ("/predict", b"[" * 90_000, 400, "body"),
        ("/predict/batch", b'{"records": [{"counts": {"a": -1}}]}', 422, "records.0"),
        ("/predict/batch", json.dumps({"records": [{"text": ""}] * 1001}).encode(), 422, "1000"),
        ("/model?words=-1", None, 422, "words"),
        ("/nowhere", None, 404, "Not Found"),
        ("/predict", b'{"txet": "a"}', 422, "unknown key 'txet': did you mean 'text'?"),
        (
            "/predict",
            b'{"text": "a", "user": 1}',
            422,
            "'user': it takes text, counts, tokens, embedding, id",
        ),
        ("/predict/batch", b'{"record": []}', 422, "body: unknown key 'record': did you mean"),
        ("/predict/batch", b'{"records": [{"Text": "a"}]}', 422, "records.0: unknown key 'Text'"),
        ("/predict?top=3", b'{"text": "a"}', 422, "the URL: unknown key 'top'"),
        ("/leaderboard", None, 404, "a model of topics has no leaderboard"),
        ("/events?snce=3", None, 422, "did you mean 'since'?"),
    ],
    ids=range(16),
)
def test_bad_requests(port, path, body, status, cause):
    reply = ask(port, path, body)
    assert reply[0] == status
    assert cause in json.loads(reply[1])["error"]


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 100001\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n186a1\r\n" + b" " * 100_001 + b"\r\n",
    ],
    ids=["declared", "chunked"],
)
def test_a_large_request_is_refused_before_its_end(port, rest):
    with socket.create_connection(("127.0.0.1", port), 30) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\n" + rest)
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_on_loopback_it_answers_only_to_known_names(port):
    names = ("localhost:80", "[::1]:80", "Topics.example", "other.example")
    assert [ask(port, "/model", Host=name)[0] for name in names] == [200, 200, 200, 400]


def test_the_report_is_served_without_rare_tokens_and_only_when_it_has_changed(port, model):
    assert "connect-src 'self'" in ask(port, "/")[1]
    with urlopen(f"http://127.0.0.1:{port}/report.json") as reply:
        body, tag = reply.read().decode(), reply.headers["ETag"]
    assert [topic["id"] for topic in json.loads(body)["components"]] == list(model.snapshot().ids)
    assert "swordfish" not in body
    assert ask(port, "/report.json", **{"If-None-Match": tag}) == (304, "")
    assert ask(port, "/report.json", Host="other.example")[0] == 400


def test_the_openapi_page_needs_no_other_host(port):
    specification = json.loads(ask(port, "/openapi.json")[1])
    assert {"/predict", "/predict/batch", "/model", "/readyz"} <= specification["paths"].keys()
    example, *_ = specification["components"]["schemas"]["Question"]["examples"]
    assert post(port, example)[0] == 200
    references = set(re.findall(r'"\$ref": "([^"]*)"', json.dumps(specification)))
    schemas = specification["components"]["schemas"]
    assert references <= {f"#/components/schemas/{name}" for name in schemas}
    links = re.findall(r'(?:src|href)="([^"]+)"', ask(port, "/docs")[1])
    assert len(links) >= 2
    assert all(link.startswith("/static") for link in links)
    assert all(ask(port, link)[0] == 200 for link in links if not link.endswith(".png"))


def test_the_openapi_page_describes_each_field_of_each_task(port):
    schemas = json.loads(ask(port, "/openapi.json")[1])["components"]["schemas"]

    def descriptions(schema):
        if "$ref" in schema:
            return descriptions(schemas[schema["$ref"].rpartition("/")[2]])
        properties = schema.get("properties", {})
        found = {name: part.get("description") for name, part in properties.items()}
        for part in schema.get("anyOf", []) + schema.get("allOf", []):
            found |= descriptions(part)
        return found

    expected = {
        "Question": {"id", "text", "counts", "user", "votes", "ratings", "top", "exclude"},
        "Leaderboard": {"snapshot", "n_items", "leaderboard", "position_bias", "tie_rate"},
        "Answer": {"id", "snapshot", "topic", "left_wins", "rating", "interval", "log_density"},
        "Description": {"snapshot", "n_seen", "topics", "edges", "runs", "groups", "experts"},
    }
    for name, fields in expected.items():
        described = descriptions(schemas[name])
        assert fields <= described.keys()
        assert all(described.values())
    _, answer = post(port, {"text": TEXTS[0], "id": 1})
    assert answer.keys() <= descriptions(schemas["Answer"]).keys()
    assert descriptions(schemas["Answers"]).keys() == {"predictions", "snapshot"}


@pytest.mark.thorough
def test_new_snapshots_are_taken_up_under_load_and_damaged_ones_are_not(tmp_path):
    model, exporter, done = new_model(), Exporter(tmp_path, keep=1), threading.Event()

    def publish(more):
        return exporter.publish(fit(model, more).snapshot())["number"]

    def hammer():
        replies = []
        while not done.is_set():
            replies.append(post(port, {"text": TEXTS[0]}))
        return replies

    with serving(tmp_path) as port, ThreadPoolExecutor(3) as pool:
        assert (ask(port, "/readyz")[0], post(port, {"text": ""})[0]) == (503, 503)
        publish([])
        eventually(lambda: "too few documents" in ask(port, "/readyz")[1])
        publish(TEXTS[:200])
        eventually(lambda: ask(port, "/readyz")[0] == 200)
        clients = [pool.submit(hammer) for _ in range(3)]
        try:
            (tmp_path / "snapshot-00000003.safetensors").write_bytes(b"damaged")
            for failures, pointer in enumerate(
                ['{"safetensors": "snapshot-00000003.safetensors"}', "{"]
            ):
                (tmp_path / "draft").write_text(pointer)
                (tmp_path / "draft").replace(tmp_path / "latest.json")
                eventually(lambda n=failures: metrics(port)["snapshot_failures_total"] > n)
                assert (metrics(port)["snapshot_number"], ask(port, "/readyz")[0]) == (2, 200)
            assert publish(TEXTS[200:]) == 4
            eventually(lambda: post(port, {"text": ""})[1]["snapshot"] == 4)
            before = metrics(port)["predictions_total"]
            eventually(lambda: metrics(port)["predictions_total"] > before + 10)
        finally:
            done.set()
        replies = [reply for client in clients for reply in client.result()]
    assert {(status, reply["snapshot"]) for status, reply in replies} == {(200, 2), (200, 4)}


def test_it_starts_from_an_older_snapshot_if_the_latest_is_damaged(tmp_path, run):
    model = streamspec.AnchorTopics(2)
    for _ in range(3):
        Exporter(tmp_path, 5).publish(fit(model, World(2).documents(100)).snapshot())
    (tmp_path / "snapshot-00000003.safetensors").write_bytes(b"damaged")
    watcher = SnapshotWatcher(tmp_path)
    watcher.load_first()
    assert watcher.served.number == 2
    assert "damaged" in run("serve snapshot-00000003.safetensors", code=1).err
    assert "no file or folder" in run("serve missing", code=1).err


@pytest.mark.thorough
def test_preferences_come_from_the_request_unless_the_users_were_exported(tmp_path):
    crowd = PlantedGroups(2, 10)
    votes, ratings = crowd.votes(150), crowd.ratings(200)
    streamspec.learn(model := streamspec.MixedRankings(), votes, export=tmp_path)
    pair, own = {"left": 1, "right": 2}, [x | {"outcome": y} for x, y in votes if x["user"] == 3]
    with serving(tmp_path) as port:
        records = [pair | {"user": 3}, pair | {"votes": own}, {}]
        stranger, voter, anyone = post(port, {"records": records}, "/predict/batch")[1][
            "predictions"
        ]
        for answer, user in ((stranger, None), (voter, 3)):
            chance = model.predict_proba_one(pair | {"user": user})[True]
            assert answer["left_wins"] == pytest.approx(chance, abs=1e-4)
            assert answer["known"] == bool(user)
        assert anyone["ranking"] == model.rank(None)
        described = json.loads(ask(port, "/model?words=3")[1])
        assert [row["item"] for row in described["leaderboard"]] == anyone["ranking"][:3]
        assert len(described["groups"]) == 2
        board = json.loads(ask(port, "/leaderboard?limit=4&scale=elo")[1])
        expected = model.snapshot().leaderboard(4, "elo")
        assert board["leaderboard"] == [pytest.approx(row._asdict()) for row in expected]
        schemas = json.loads(ask(port, "/openapi.json")[1])["components"]["schemas"]
        assert board.keys() == schemas["Leaderboard"]["properties"].keys()
        row_schema = schemas["Leaderboard"]["properties"]["leaderboard"]["items"]["$ref"]
        assert board["leaderboard"][0].keys() == set(schemas[row_schema.split("/")[-1]]["required"])
        rest = post(port, {"exclude": anyone["ranking"][:2]})[1]
        assert rest["ranking"] == anyone["ranking"][2:]
        huge = {"votes": [{"ranking": list(range(1000))}] * 2}
        for bad in ({"text": "a"}, {"left": 1}, {"votes": [1]}, {"top": -1}, {"usr": 3}, huge):
            assert post(port, bad)[0] == 422

        model = streamspec.RatingRanker()
        streamspec.learn(model, ratings, export=tmp_path, export_users=True, replace_export=True)
        answer = eventually(lambda: post(port, {"user": "3", "item": 1})[1].get("rating"))
        assert answer == pytest.approx(model.predict_one(3, 1), abs=1e-4)
        best = post(port, {"ratings": [{"item": 1, "rating": 5}], "items": [2, 3], "top": 1})[1]
        assert best["ranking"] == model.rank(model.snapshot().taste([(1, 5)]), [2, 3])[:1]
        unrated = post(port, {"ratings": [{"item": 1, "rating": 5}], "exclude": ["2"]})[1]
        assert set(unrated["ranking"]) == set(range(10)) - {1, 2}
        assert post(port, {"user": 3})[1]["ranking"] == model.recommend(3)
        assert ask(port, "/leaderboard?scale=elo")[0] == 422


@pytest.mark.thorough
def test_experts_take_a_row_and_perhaps_its_target(tmp_path):
    pairs = [
        ({"counts": x["x0"], "text": "ab"[i % 2]}, y)
        for i, (x, y) in enumerate(PlantedExperts(1, 2).rows(300))
    ]
    streamspec.learn(model := streamspec.SpectralExperts(target="cost"), pairs, export=tmp_path)
    (x, y), ids = pairs[0], model.snapshot().ids
    with serving(tmp_path) as port:
        plain, scored = (post(port, body)[1] for body in (x, x | {"target": y}))
        assert plain["prediction"] == scored["prediction"] == pytest.approx(model.predict_one(x))
        assert scored["log_density"] == pytest.approx(model.log_density_one(x, y), abs=1e-4)
        assert {expert["id"] for expert in json.loads(ask(port, "/model")[1])["experts"]} == set(
            ids
        )
        for bad in ({"age": 1}, {"counts": "many"}, {"counts": 1e300}, x | {"interval_level": 95}):
            assert post(port, bad)[0] == 422
        assert 0 <= scored["score"] <= 1
        assert post(port, x | {"cost": y})[1] == scored
        assert "did you mean 'target'?" in post(port, x | {"taget": y})[1]["error"]


@pytest.mark.thorough
def test_the_events_and_the_open_incidents_are_served(model, tmp_path):
    snapshot = model.snapshot()
    Exporter(tmp_path, keep=1).publish(replace(snapshot, events=every_kind(snapshot.ids)))
    with serving(tmp_path) as port:
        reply = json.loads(ask(port, "/events?since=9")[1])
        schemas = json.loads(ask(port, "/openapi.json")[1])["components"]["schemas"]
        assert metrics(port)["open_incidents"] == 2
    assert (
        [event["number"] for event in reply["events"]] == reply["open_incidents"][::-1] == [10, 11]
    )
    assert reply.keys() == schemas["Events"]["properties"].keys()
    undescribed = reply["events"][0].keys() - schemas["Event"]["properties"].keys()
    assert undescribed == {"date", "since_date", "text"}
