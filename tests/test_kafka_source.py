"""A source's shares of a topic, and its wait for a decoder, against Apache Kafka."""

import logging
import threading
from contextlib import closing
from itertools import islice

import pytest
from cluster import Topic
from kafka.errors import RetriableError
from running import ask, daemon, eventually, free_port, new_model, stored
from test_kafka import SAVE_OFTEN, TEXTS, _broker, catch_up  # noqa: F401

import streamspec
from streamspec.records.source import Mark, Record
from streamspec_connectors.kafka.address import Address
from streamspec_connectors.kafka.admin import TopicAdmin
from streamspec_connectors.kafka.client import Connector
from streamspec_connectors.kafka.messages import DecoderUnavailable, MessageDecoder
from streamspec_connectors.kafka.selection import PartitionSelection
from streamspec_connectors.kafka.source import KafkaSource


class PlainDecoder:
    def decode(self, message):
        return message.value, ""


def open_source(topic, partitions="all", **options):
    selection = PartitionSelection.parse(partitions)
    address = Address.parse(topic.url)
    return closing(KafkaSource(address, Connector(), selection, PlainDecoder(), **options))


def read_into(positions, source):
    """Read a source to its end, moving the positions as a run does. Return the records' places."""
    places = []
    for item in source.read(positions):
        if item.stream:
            positions[item.stream] = item.position
        if isinstance(item, Record):
            places.append(item.where.partition("/")[2])
    return places


@pytest.mark.parametrize("text", ["all", "0/2", "1/3,0-4,3,17"])
def test_shares_are_disjoint_and_even_for_any_number_of_partitions(text):
    selection = PartitionSelection.parse(text)
    for n_partitions in (1, 7, 40):
        shares = [[p for p in range(n_partitions) if p in selection.share(i, 3)] for i in range(3)]
        selected = [p for p in range(n_partitions) if p in selection]
        assert shares == [selected[i::3] for i in range(3)]


@pytest.mark.thorough
def test_each_share_reads_and_moves_only_its_own_partitions(caplog):
    caplog.set_level(logging.INFO, "streamspec")
    topic, positions = Topic(2), {}
    for offset in range(2):
        topic.send(TEXTS[:2])
        for i, expected in enumerate([[f"0@{offset}"], [f"1@{offset}"], []]):
            before = dict(positions)
            with open_source(topic, until_end=True) as source:
                source.share = (i, 3)
                assert read_into(positions, source) == expected
            moved = [name for name in positions if positions[name] != before.get(name)]
            assert moved == [f"kafka:{topic.name}/{i}"] * len(expected)
    assert "others" not in caplog.text
    with open_source(topic, share=(2, 3)) as idle:
        assert list(islice(idle.read(positions), 5)) == [Mark()] * 5
        assert not idle.trouble()


@pytest.mark.thorough
def test_a_message_waits_for_its_decoder(tmp_path, monkeypatch, caplog):
    state = tmp_path / "state"
    topic, port, is_back, decode = Topic(1), free_port(), threading.Event(), MessageDecoder.decode

    def decode_if_back(self, message):
        if message.offset == 60 and not is_back.is_set():
            raise DecoderUnavailable("the registry is down")
        return decode(self, message)

    monkeypatch.setattr(MessageDecoder, "decode", decode_if_back)
    monkeypatch.setattr("streamspec.daemon.endpoints.MAX_OUTAGE_SECONDS", 0.1)
    topic.send(TEXTS[:100])
    with pytest.raises(streamspec.BadSource, match=r"cannot decode .*: the registry is down"):
        catch_up(topic, state)
    assert stored(state) == 60
    for comes_back in (False, True):  # first the daemon is stopped while it waits
        caplog.clear()
        with daemon(new_model(), topic.url, state=state, listen=port, **SAVE_OFTEN) as outcome:
            eventually(lambda: ask(port, "/readyz") == (503, f"cannot decode {topic.url}\n"))
            if comes_back:
                is_back.set()
                eventually(lambda: stored(state) == 100)
                assert ask(port, "/readyz")[0] == 200
        assert (outcome.result().learnt, outcome.result().rejected) == (40 * comes_back, 0)
        assert (caplog.text.count("and waiting"), caplog.text.count("is back")) == (1, comes_back)


def test_a_partition_whose_leader_is_not_known_yet_is_asked_for_again(monkeypatch):
    topic = Topic(1)
    with closing(TopicAdmin(Address.parse(topic.url), Connector(), group=None)) as admin:
        assert admin.end_offsets([0]) == {0: 0}
        monkeypatch.setattr("streamspec_connectors.kafka.admin.REQUEST_TIMEOUT_MS", 300)
        for ask_for in (
            admin.beginning_offsets,
            admin.end_offsets,
            lambda n: admin.offsets_at(n, 0),
        ):
            with pytest.raises(RetriableError):
                ask_for([0, 1])
