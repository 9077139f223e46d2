"""The key and the headers as fields, and the settings of logins. None of this needs a broker."""

import sys
from types import SimpleNamespace

import pytest
from cluster import message

from streamspec.errors import BadSource
from streamspec.records.fields import fields_of
from streamspec_connectors.kafka.client import Connector
from streamspec_connectors.kafka.messages import MAX_STRAYS, MessageDecoder

SECRET = "swordfish"
LOGIN = {"schema_registry_username": "me", "schema_registry_password": SECRET}


def decode(value, key=None, headers=(), values="json", family="ratings", **options):
    return MessageDecoder(values, fields_of(family, options)).decode(message(value, key, headers))


def test_only_the_parts_that_are_named_become_fields():
    headers = [("shop.id", b"old"), ("trace", b"1"), ("shop.id", b"Lyon"), ("empty", None)]
    assert decode(b'{"x": 1}', b"k", headers, family="experts") == ({"x": 1}, "")
    named = "@header.shop.id,@header.empty,@header.absent"
    value, _ = decode(b'{"x": 1}', b"k", headers, family="experts", categorical=named)
    assert value == {"x": 1, "@header.shop.id": "Lyon", "@header.empty": None}


@pytest.mark.parametrize(
    ("key", "path", "found"),
    [
        ("Zoë".encode(), "@key", "Zoë"),
        (None, "@key", None),
        ((42).to_bytes(8), "@key", "0x000000000000002a"),
        ((2**24).to_bytes(8), "@key", "0x0000000001000000"),  # it starts as a frame does
        (b"\0\0\0\0\7a", "@raw_key", "0x000000000761"),
        (b"\xff\xfe", "@key", "0xfffe"),
        (b'{"user": {"id": 7}}', "@key.user.id", 7),
        (b"ann", "@key.id", "missing"),
    ],
)
def test_a_key_is_text_json_or_bytes(key, path, found):
    value, problem = decode(b"{}", key, user=path)
    assert (value.get(path, "missing"), problem) == (found, "")


def test_a_plain_value_goes_beside_the_key_and_the_headers():
    at = [("at", b"2024-01-31")]
    value, _ = decode(b"hello", None, at, "text", "topics", time="@header.at")
    assert value == {"text": "hello", "@header.at": "2024-01-31"}
    assert decode(b"x", b"hello", at, "text", "topics", text="@key") == ({"@key": "hello"}, "")
    assert decode(b"x", None, at, "text", "topics", text="@headers.at") == ({}, "")
    value, _ = decode(b"4.5", b"ann", at, "text", user="@key", rating="@value")
    assert value == {"@key": "ann", "@value": "4.5"}


def test_a_field_of_the_value_keeps_its_name_and_a_tombstone_stays_one():
    assert decode(b'{"@key": "own"}', b"other", user="@key") == ({"@key": "own"}, "")
    assert decode(None, b"ann", user="@key")[0] is None


def test_without_a_registry_a_framed_record_names_the_option_and_is_readable(caplog):
    value, problem = decode(b"\0\0\0\0\7\x0ahello\xff")
    assert value == "\\x00\\x00\\x00\\x00\\x07\nhello\\xff"
    assert "schema 7" in problem
    assert "--schema-registry" in problem
    assert "--schema-registry" in caplog.text
    in_header = [("__value_schema_id", b"\0\0\0\0\7")]
    assert "--schema-registry" in decode(b"\x0ahello", None, in_header, "text")[1]
    assert decode(b'{"a": 1}', None, in_header) == ({"a": 1}, "")
    assert "--schema-registry" in decode(b"{}", b"\0\0\0\0\7\2", user="@key.id")[1]


def test_one_schema_that_keeps_coming_among_good_records_stops_the_run():
    def read(ids, **options):
        decoder = MessageDecoder("json", **options)
        for schema_id in ids:
            assert decoder.decode(message(b"{}")) == ({}, "")
            assert decoder.decode(message(schema_id.to_bytes(5)))[1]
        return decoder

    assert len(read(range(1, 3000))._strays) <= 1000
    read([7] * 200, skip_lost=True)
    with pytest.raises(BadSource, match=f"--schema-registry URL. {MAX_STRAYS} such records"):
        read([7] * 200)


@pytest.mark.parametrize(
    ("url", "settings", "expected"),
    [
        (f"https://me:{SECRET}@registry", {}, "those go in --kafka-config"),
        (f"https://registry?token={SECRET}", {}, "those go in --kafka-config"),
        ("registry:8081", {}, "is written https://"),
        ("http://registry", LOGIN, "in the clear"),
        ("https://a,http://b", {"schema_registry_token": SECRET}, "in the clear"),
        ("http://localhost", {"schema_registry_ssl_password": SECRET}, "at https://"),
        ("https://registry", {"schema_registry_password": SECRET}, "give both"),
        ("https://registry", {"schema_registry_token": f"{SECRET}\nx"}, "unspaced"),
        ("https://registry", {"schema_registry_pasword": SECRET}, "no Kafka setting"),
        ("https://registry", {"schema_registry_ssl_cafile": __file__}, "no PEM"),
        ("https://registry", {"schema_registry_ssl_keyfile": __file__}, "with its key"),
    ],
)
def test_a_bad_registry_setting_is_refused_and_not_quoted(url, settings, expected):
    with pytest.raises(ValueError, match=expected) as caught:
        Connector(settings).open_registry(url)
    assert SECRET not in str(caught.value)


def test_the_registry_may_be_set_in_the_environment_and_its_login_never_reaches_the_broker(
    monkeypatch,
):
    assert Connector().open_registry() is None
    monkeypatch.setenv("STREAMSPEC_KAFKA_SCHEMA_REGISTRY_URL", "http://registry:8081/api")
    monkeypatch.setenv("STREAMSPEC_KAFKA_SCHEMA_REGISTRY_ALLOW_PLAINTEXT", "true")
    connector = Connector(LOGIN)
    assert str(connector.open_registry()) == "the Schema Registry at registry:8081"
    assert str(connector.open_registry("https://other")) == "the Schema Registry at other"
    given = connector.open(dict, SimpleNamespace(servers="broker"))
    assert given["security_protocol"] == "PLAINTEXT"
    assert SECRET not in repr(given)


@pytest.mark.parametrize(
    ("mechanism", "package"), [("GSSAPI", "gssapi"), ("AWS_MSK_IAM", "botocore")]
)
def test_a_login_names_the_package_that_it_needs(mechanism, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(BadSource, match=f"{mechanism} .* pip install {package}"):
        Connector({"sasl_mechanism": mechanism})
