"""Avro, Protobuf and JSON Schema, written by Confluent's serializers, with a real registry."""

import json
import logging
import os
import random
import shutil
import ssl
import subprocess
import sys
import time
import uuid
from base64 import b64encode
from datetime import UTC, date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from pathlib import Path

import pytest
import schemas
from cluster import Topic, broker, message
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from planted import assert_same
from running import ask, daemon, eventually, free_port, new_model, stored, texts
from schemas import avro, forward, framed, gateway, json_schema, protobuf, record, register
from test_kafka_fields import LOGIN, SECRET

import streamspec
from streamspec.errors import BadSource
from streamspec.records.fields import fields_of
from streamspec_connectors.kafka.client import Connector
from streamspec_connectors.kafka.messages import DecoderUnavailable, MessageDecoder

pytestmark = pytest.mark.thorough

TEXTS = texts(300)
TICKET = record("Ticket", text="string")
WHEN = datetime(2024, 1, 31, 9, 30, 0, 250_000, UTC)
UNKNOWN_ID = 987_654
LONG_AGO = 1.7e9
COMMON_PROTO = """syntax = "proto3"; package shop;
import "google/protobuf/timestamp.proto";
message User { uint64 id = 1; google.protobuf.Timestamp since = 2; }"""
REVIEW_PROTO = """syntax = "proto3"; package shop;
import "shop/common.proto"; import "google/protobuf/wrappers.proto";
import "google/protobuf/duration.proto"; import "google/protobuf/struct.proto";
import "google/type/date.proto"; import "confluent/type/decimal.proto";
message Ticket { string text = 1; }
message Review {
  enum Mood { CALM = 0; ANGRY = 1; }
  message Reply { string text = 1; repeated Reply replies = 2; }
  User user = 1; int32 rating = 2; optional int32 stars = 3; Mood mood = 4;
  oneof channel { string mail = 5; int64 phone = 6; }
  google.protobuf.DoubleValue weight = 7; google.protobuf.Duration took = 8;
  google.protobuf.Struct more = 9; google.type.Date day = 10; confluent.type.Decimal price = 11;
  map<string, Mood> moods = 12; repeated float vector = 13; bytes token = 14;
}"""


@pytest.fixture(scope="module", autouse=True)
def _servers():
    if not (broker("status") and schemas.is_running()):
        fail_or_skip = pytest.fail if os.environ.get("STREAMSPEC_REQUIRE_KAFKA") else pytest.skip
        fail_or_skip("these tests need `tests/broker.sh start` and `tests/registry.sh start`")


@pytest.fixture(scope="module")
def shop():
    return schemas.message_classes(REVIEW_PROTO, {"shop/common.proto": COMMON_PROTO})


@pytest.fixture(scope="module")
def ticket():
    return avro(TICKET)


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def new_decoder(url=None, settings=None, skip_lost=False, family="topics", **options):
    registry = Connector(settings or {}).open_registry(url or schemas.url())
    return MessageDecoder("json", fields_of(family, options), registry, skip_lost)


def read(raw, decoder=None, **parts):
    value, problem = (decoder or new_decoder()).decode(message(raw, **parts))
    assert not problem
    return json.loads(json.dumps(value))  # so that it holds only what a dead letter can show


def problem_of(raw, decoder=None, **parts):
    return (decoder or new_decoder()).decode(message(raw, **parts))[1]


def catch_up(topic, state, model=None, **options):
    options = {"schema_registry": schemas.url(), "state": state, "until_end": True} | options
    return streamspec.learn(model or new_model(), topic.url, **options)


def dead_letters(state):
    return list(map(json.loads, (state / "rejected.jsonl").read_text().splitlines()))


# The formats


def test_avro_types_become_those_of_json():
    def logical(kind, name, /, **more):
        return {"type": kind, "logicalType": name, **more}

    user, local = uuid.uuid4(), "2024-01-31T09:30:00.250000"
    cases = {
        "at": (logical("long", "timestamp-millis"), WHEN, WHEN.isoformat()),
        "seen": (["null", logical("long", "timestamp-micros")], WHEN, WHEN.isoformat()),
        "nanos": (logical("long", "timestamp-nanos"), 1706693400250000001, WHEN.isoformat()),
        "local": (logical("long", "local-timestamp-millis"), WHEN.replace(tzinfo=None), local),
        "never": (logical("long", "timestamp-millis"), 2**63 - 1, None),
        "day": (logical("int", "date"), date(1969, 7, 20), "1969-07-20"),
        "hour": (logical("int", "time-millis"), time_of_day(9, 30), "09:30:00"),
        "price": (logical("bytes", "decimal", precision=9, scale=2), Decimal("-4.10"), -4.1),
        "id": (
            logical("fixed", "decimal", name="Id", size=16, precision=30),
            Decimal(10**25 + 1),
            10**25 + 1,
        ),
        "other_id": ("Id", Decimal(7), 7),
        "user": (logical("string", "uuid"), user, str(user)),
        "custom": (logical("long", "unheard-of"), 5, 5),
        "mood": ({"type": "enum", "name": "Mood", "symbols": ["CALM", "ANGRY"]}, "ANGRY", "ANGRY"),
        "either": (["null", "string", record("Car", age="int")], {"age": 3}, {"age": 3}),
        "absent": (["null", "string"], None, None),
        "tokens": ({"type": "array", "items": "bytes"}, [b"ok", b"\xff"], ["ok", "0xff"]),
        "counts": ({"type": "map", "values": "double"}, {"a": 0.5}, {"a": 0.5}),
    }
    types, written, expected = ({k: case[i] for k, case in cases.items()} for i in range(3))
    schema = record("All", **types) | {"namespace": "shop"}
    assert read(avro(schema)(written)) == expected
    assert read(avro({"type": "string"})("plain")) == "plain"
    assert read(avro({"type": "bytes"})(b"plain")) == "plain"


def test_avro_references_may_be_shared_and_may_form_a_union():
    _, user = register("a.User", json.dumps(record("a.User", id="long")), "AVRO")
    _, post = register("b.Post", json.dumps(record("b.Post", by="a.User")), "AVRO", [user])
    _, like = register("b.Like", json.dumps(record("b.Like", fan="a.User")), "AVRO", [user])
    thread = {"post": {"by": {"id": 1}}, "like": {"fan": {"id": 2}}}
    schema = record("b.Thread", post="Post", like="b.Like")
    assert read(avro(schema, [post, like])(thread)) == thread
    either, _ = register("", json.dumps(["b.Post", "b.Like"]), "AVRO", [post, like])
    assert read(framed(either, b"\2\4")) == {"fan": {"id": 2}}


def test_an_avro_field_that_was_renamed_is_found_by_its_alias():
    raw = avro(record("Ticket", body=("string", {"aliases": ["text"]})))({"body": "hello"})
    assert read(raw) == {"text": "hello"}
    assert read(raw, new_decoder(text="body")) == {"body": "hello"}


def test_protobuf_types_become_those_of_json_and_a_zero_is_a_value(shop):
    write = protobuf(shop.Review)
    unset = dict.fromkeys(["user", "stars", "weight", "took", "more", "day", "price"])
    zeros = {"rating": 0, "mood": "CALM", "moods": {}, "vector": [], "token": ""}
    assert read(write(shop.Review())) == unset | zeros
    review = shop.Review(
        user={"id": 2**63 + 1, "since": {"seconds": int(WHEN.timestamp()), "nanos": 250_000_000}},
        stars=0,
        mood=9,
        phone=0,
        weight={},
        took={"seconds": 1, "nanos": 500_000_000},
        more={"tags": ["a", 1, None, {"b": True}]},
        day={"year": 2024, "month": 1, "day": 31},
        price={"value": (-410).to_bytes(2, signed=True), "scale": 2},
        moods={"b": 1, "a": 0},
        vector=[0.5],
        token=b"\xff",
    )
    assert read(write(review)) == {
        "user": {"id": 2**63 + 1, "since": WHEN.isoformat()},
        "rating": 0,
        "stars": 0,
        "mood": 9,
        "phone": 0,
        "weight": 0,
        "took": 1.5,
        "more": {"tags": ["a", 1, None, {"b": True}]},
        "day": "2024-01-31",
        "price": -4.1,
        "moods": {"a": "CALM", "b": "ANGRY"},
        "vector": [0.5],
        "token": "0xff",
    }
    reply = {"text": "a", "replies": [{"text": "b", "replies": []}]}
    assert read(protobuf(shop.Review.Reply)(shop.Review.Reply(**reply))) == reply


def test_a_protobuf_schema_may_be_text_with_references_and_defaults():
    _, common = register("shop/common.proto", COMMON_PROTO, "PROTOBUF")
    text = """syntax = "proto2"; import "shop/common.proto";
    message Vote { optional shop.User user = 1; optional int32 weight = 2 [default = 3]; }"""
    schema_id, _ = register("", text, "PROTOBUF", [common])
    expected = {"user": {"id": 7, "since": None}, "weight": 3}
    assert read(framed(schema_id, b"\0\x0a\2\x08\7")) == expected


@pytest.mark.parametrize("kind", ["avro", "protobuf", "json"])
def test_the_schema_may_be_named_in_a_header(kind, shop):
    """This registry is older than GUIDs, so Confluent's mock holds the schemas."""
    mock = SchemaRegistryClient.new_client({"url": f"mock://{kind}"})
    settings = {"registry_client": mock, "schema.id.serializer": header_schema_id_serializer}
    headers, fields = [], {"text": "hello"}
    if kind == "protobuf":
        nested = schemas.message_classes(
            'syntax = "proto3"; message A {} message B { message C { string text = 1; } }'
        ).B.C
        raw = protobuf(nested, **settings)(nested(**fields), headers)
    else:
        raw = (avro(TICKET, **settings) if kind == "avro" else json_schema(**settings))(
            fields, headers
        )

    def answer(path, _):
        schema = mock.get_schema_by_guid(path.removeprefix("/schemas/guids/").partition("?")[0])
        return 200, json.dumps(schema.to_dict()).encode()

    with gateway(answer) as registry:
        assert read(raw, new_decoder(registry.url), headers=headers) == fields
    assert "has no schema" in problem_of(raw, headers=headers)


def test_a_header_may_hold_an_id_and_a_key_may_have_a_schema(ticket):
    raw, key = ticket({"text": "hello"}), avro(record("Key", user="long"))({"user": 7})
    decoder, expected = new_decoder(time="@key.user"), {"text": "hello", "@key.user": 7}
    assert read(raw, decoder, key=key) == expected
    headers = [("__value_schema_id", raw[:5]), ("__key_schema_id", key[:5])]
    assert read(raw[5:], decoder, key=key[5:], headers=headers) == expected
    assert read(raw, new_decoder(time="@key"), key=avro({"type": "string"})("ann"))["@key"] == "ann"


def test_a_damaged_record_is_set_aside_and_harms_nothing(ticket, shop):
    decoder, rng = new_decoder(), random.Random(0)
    good = [ticket({"text": "hello"}), json_schema()({"text": "hello"})]
    good.append(protobuf(shop.Review)(shop.Review(mail="hello", user={"id": 1})))
    for raw in good:
        assert " of schema " in problem_of(raw[:-1], decoder)
        assert " of schema " in problem_of(raw + b"\xff", decoder)
        for _ in range(500):
            value, _ = decoder.decode(message(raw[:5] + rng.randbytes(rng.randrange(12))))
            assert json.dumps(value)
    assert "schema lacks" in problem_of(good[2][:5] + b"\2\x7e", decoder)

    chain, _ = register("", json.dumps(record("Link", next=["null", "Link"])), "AVRO")
    assert read(framed(chain, b"\2\0"), decoder) == {"next": {"next": None}}
    assert read(framed(chain, b"\2" * 40 + b"\0"), decoder)
    assert "nested too deeply" in problem_of(framed(chain, b"\2" * 1_000_000 + b"\0"), decoder)
    nulls, _ = register("", json.dumps({"type": "array", "items": "null"}), "AVRO")
    assert read(framed(nulls, b"\0"), decoder) == []
    assert "damaged" in problem_of(framed(nulls, b"\xfe" + b"\xff" * 7 + b"\1\0"), decoder)


def test_a_schema_is_fetched_once_and_the_cache_is_bounded(ticket, monkeypatch):
    monkeypatch.setattr("streamspec_connectors.schemas.decoder.MAX_CACHED_SCHEMAS", 3)
    with gateway() as registry:
        decoder, raw = new_decoder(registry.url), ticket({"text": "hello"})
        for stray in range(10):
            assert read(raw, decoder)
            for _ in range(2):
                assert "has no schema" in problem_of(framed(UNKNOWN_ID + stray, b""), decoder)
    assert len(registry.paths) == 11
    assert decoder._schemas._entry_of.cache_info().currsize == 3


# What stops a run, and what makes it wait


@pytest.mark.parametrize(
    ("extra", "package", "module"),
    [("avro", "fastavro", "avro"), ("protobuf", "grpc_tools", "protobuf.descriptors")],
)
def test_a_missing_extra_stops_the_run(extra, package, module, ticket, shop, monkeypatch):
    raw = ticket({"text": ""}) if extra == "avro" else protobuf(shop.Ticket)(shop.Ticket())
    monkeypatch.setitem(sys.modules, package, None)
    for name in (module, "protobuf.reader"):
        monkeypatch.delitem(sys.modules, f"streamspec_connectors.schemas.{name}", raising=False)
    with pytest.raises(BadSource, match=rf"pip install '.\[{extra}\]'"):
        read(raw, new_decoder(skip_lost=True))


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"schema": '"Missing"'}, "Missing"),
        ({"schema": "message {", "schemaType": "PROTOBUF"}, "protoc says '1:9"),
        ({"schema": "<a/>", "schemaType": "XSD"}, "its format is 'XSD'"),
        ({"schema": '"A"', "references": [{"name": "A", "subject": "a/b", "version": 9}]}, "gone"),
    ],
)
def test_an_unusable_schema_stops_the_run_unless_records_may_be_skipped(schema, expected):
    def answer(path, headers):
        is_root = path.startswith("/schemas")
        return (200, json.dumps(schema).encode()) if is_root else (404, b'{"error_code": 40401}')

    with gateway(answer) as registry:
        with pytest.raises(BadSource, match=f"{expected}.*--skip-lost"):
            read(framed(1, b"\0"), new_decoder(registry.url))
        assert expected in problem_of(framed(1, b"\0"), new_decoder(registry.url, skip_lost=True))


@pytest.mark.parametrize(
    "fault",
    [
        None,
        "slow",
        (500, b'{"error_code": 50001}'),
        (503, b""),
        (429, b""),
        (302, b""),
        (404, b"<html>Not Found</html>"),
        (404, b'{"error_code": 404, "message": "no route"}'),
        (200, b"<html>Sign in</html>"),
        (200, b'{"schema": "cut sho'),
        (401, b""),
        (403, b""),
    ],
    ids=str,
)
def test_a_failing_registry_never_makes_a_dead_letter(fault, ticket, monkeypatch):
    with gateway() as registry:
        decoder = new_decoder(registry.url, skip_lost=True)
        known, new = json_schema()({"text": "known"}), ticket({"text": "new"})
        assert read(known, decoder)
        registry.answer = lambda *_: time.sleep(1) if fault == "slow" else fault
        with monkeypatch.context() as patch:
            patch.setattr("streamspec_connectors.schemas.registry.TIMEOUT_SECONDS", 0.2)
            with pytest.raises(DecoderUnavailable, match=r"the Schema Registry at 127\.0\.0\.1"):
                read(new, decoder)
        assert read(known, decoder)
        registry.answer = forward
        assert read(new, decoder) == {"text": "new"}
        assert "/elsewhere" not in registry.paths


def test_the_next_server_is_tried_after_one_that_is_down(ticket):
    decoder, raw = (
        new_decoder(f"http://127.0.0.1:{free_port()},{schemas.url()}"),
        ticket({"text": ""}),
    )
    with pytest.raises(DecoderUnavailable, match="refused"):
        read(raw, decoder)
    assert read(raw, decoder) == {"text": ""}


def test_a_login_for_loopback_goes_to_no_proxy(ticket, monkeypatch):
    raw = ticket({"text": "hello"})
    with gateway() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert read(raw, new_decoder(settings=LOGIN))
    assert not proxy.paths


def test_the_schema_of_a_new_record_is_waited_for(ticket):
    with gateway(lambda *_: (404, b'{"error_code": 40403}')) as registry:
        decoder, raw = new_decoder(registry.url), ticket({"text": "hello"})
        assert "has no schema" in problem_of(raw, decoder, timestamp=1000 * LONG_AGO)
        assert "has no schema" in problem_of(raw, decoder, timestamp=3000 * LONG_AGO)
        with pytest.raises(DecoderUnavailable, match="yet"):
            read(raw, decoder, timestamp=1000 * time.time())
        registry.answer = forward
        assert read(raw, decoder, timestamp=1000 * time.time()) == {"text": "hello"}


# Whole runs


def test_mixed_versions_and_formats_give_the_model_of_their_texts(ticket, shop, state):
    newer = avro(record("Ticket", id=("long", {"default": 0}), text=["null", "string"]))
    as_json, as_protobuf = json_schema(), protobuf(shop.Ticket)
    writers = [
        lambda text: ticket({"text": text}),
        lambda text: newer({"id": 1, "text": text}),
        lambda text: as_json({"text": text}),
        lambda text: as_protobuf(shop.Ticket(text=text)),
        lambda text: text,
    ]
    bad = [newer({"id": 5, "text": None}), framed(UNKNOWN_ID, b"stray")]
    values = [writers[i % len(writers)](text) for i, text in enumerate(TEXTS)]
    topic, plain = Topic(1), Topic(1)
    topic.send([*values[:100], *bad, *values[100:]], times=[LONG_AGO] * (len(TEXTS) + 2))
    plain.send(TEXTS)
    model, expected = new_model(), new_model()
    assert catch_up(topic, state, model).learnt == catch_up(plain, None, expected).learnt == 300
    assert_same(model.snapshot(), expected.snapshot())
    no_text, stray = dead_letters(state)
    assert json.loads(no_text["record"]) == {"id": 5, "text": None}
    assert stray["record"].endswith("stray")
    assert f"has no schema {UNKNOWN_ID}" in stray["reason"]


def test_ratings_come_from_a_framed_key_a_header_and_protobuf(shop, state):
    topic, write, write_key = Topic(1), protobuf(shop.Review), avro(record("Key", user="string"))
    with topic.producer() as producer:
        for i in range(60):
            headers = [("item", b"film%d" % (i % 3)), ("at", WHEN.isoformat().encode())]
            key = write_key({"user": f"u{i // 3}"})
            producer.send(topic.name, write(shop.Review(rating=i % 3)), key, headers)
        producer.flush()
    model = streamspec.RatingRanker(1, half_life=timedelta(30))
    fields = {"user": "@key.user", "item": "@header.item", "time_field": "@header.at"}
    summary = catch_up(topic, state, model, **fields)
    assert (summary.learnt, summary.rejected) == (60, 0)
    assert model.rank("u1") == ["film2", "film1", "film0"]


def test_workers_read_schemas_too(ticket, state):
    topic = Topic(2)
    topic.send([ticket({"text": text}) for text in TEXTS])
    summary = catch_up(topic, state, workers=2, kafka_config=LOGIN)
    assert (summary.learnt, summary.rejected, stored(state)) == (300, 0, 300)


def test_a_forgotten_or_wrong_registry_loses_nothing(ticket, state):
    topic = Topic(1)
    topic.send([*TEXTS[:50], *(ticket({"text": text}) for text in TEXTS)], times=[LONG_AGO] * 350)
    with pytest.raises(BadSource, match="--schema-registry URL"):
        catch_up(topic, state, schema_registry=None)
    with (
        gateway(lambda *_: (404, b'{"error_code": 40403}')) as wrong,
        pytest.raises(BadSource, match="has no schema"),
    ):
        catch_up(topic, state, schema_registry=wrong.url)
    assert stored(state) == 50
    assert catch_up(topic, state).learnt == 300


@pytest.mark.thorough
def test_records_whose_schema_was_missing_are_replayed(ticket, state):
    topic = Topic(1)
    values = [ticket({"text": text}) if n % 3 == 1 else text for n, text in enumerate(TEXTS[:60])]
    topic.send(values, times=[LONG_AGO] * 60)
    with gateway(lambda *_: (404, b'{"error_code": 40403}')) as wrong:
        assert catch_up(topic, state, schema_registry=wrong.url).rejected == 20
    assert [catch_up(topic, state, replay=True).learnt for _ in range(2)] == [20, 0]


def test_records_set_aside_for_want_of_a_registry_are_replayed_once(ticket, state):
    topic = Topic(1)
    topic.send([ticket({"text": text}) if i % 2 else text for i, text in enumerate(TEXTS)])
    with pytest.raises(BadSource, match=r"--schema-registry URL\. 100 such records"):
        catch_up(topic, state, schema_registry=None)
    assert (stored(state), len(dead_letters(state))) == (101, 100)
    assert [catch_up(topic, state, replay=True).learnt for _ in range(2)] == [199, 0]


@pytest.fixture
def certificate(tmp_path):
    """A self-signed certificate for loopback, and its key, which is encrypted with the secret."""
    if not shutil.which("openssl"):
        pytest.skip("the test of TLS needs openssl")
    paths = str(tmp_path / "certificate.pem"), str(tmp_path / "key.pem")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    command += f" -addext subjectAltName=IP:127.0.0.1 -passout pass:{SECRET}"
    arguments = [*command.split(), "-out", paths[0], "-keyout", paths[1]]
    subprocess.run(arguments, check=True, capture_output=True)
    return paths


def test_a_daemon_waits_for_a_secure_registry_and_shows_no_secret(
    ticket, certificate, tmp_path, state, caplog
):
    caplog.set_level(logging.DEBUG)
    certfile, keyfile = certificate
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certfile)
    tls.load_cert_chain(certfile, keyfile, SECRET)
    tls.verify_mode = ssl.CERT_REQUIRED
    files = {"cafile": certfile, "certfile": certfile, "keyfile": keyfile, "password": SECRET}
    trust = {f"schema_registry_ssl_{name}": value for name, value in files.items()}
    encoded = b64encode(f"me:{SECRET}".encode()).decode()

    def check_login(path, headers):
        login = headers.get("Authorization", "")
        is_valid = login in (f"Basic {encoded}", f"Bearer {SECRET}")
        return forward(path, headers) if is_valid else (401, json.dumps(login).encode())

    topic, port, raw = Topic(1), free_port(), ticket({"text": "hello"})
    topic.send([*TEXTS[:100], *(ticket({"text": text}) for text in TEXTS[100:])])
    with gateway(check_login, tls) as registry:
        wrong = trust | LOGIN | {"schema_registry_username": "you"}
        for settings, expected in (
            (LOGIN, "CERTIFICATE_VERIFY_FAILED"),
            (wrong, "refused the login"),
        ):
            with pytest.raises(BadSource, match=expected) as caught:
                read(raw, new_decoder(registry.url, settings))
            assert SECRET not in str(caught.value)
        assert read(raw, new_decoder(registry.url, trust | {"schema_registry_token": SECRET}))

        registry.answer = lambda _, headers: (503, headers["Authorization"].encode())
        options = {"state": state, "export": tmp_path / "export", "checkpoint_seconds": 0.1}
        options |= {"schema_registry": registry.url, "kafka_config": trust | LOGIN, "listen": port}
        with daemon(new_model(), topic.url, **options) as summary:
            eventually(lambda: stored(state) == 100 and ask(port, "/readyz")[0] == 503)
            shown = ask(port, "/readyz")[1] + ask(port, "/metrics")[1]
            registry.answer = check_login
            eventually(lambda: stored(state) == 300 and ask(port, "/readyz")[0] == 200)
    assert summary.result().rejected == 0
    assert "answered with status 503" in caplog.text
    written = b"".join(
        path.read_bytes() for path in Path(tmp_path).glob("*/**/*") if path.is_file()
    )
    for secret in (SECRET, encoded):
        assert secret not in shown + caplog.text
        assert secret.encode() not in written
