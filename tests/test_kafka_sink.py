"""The sink that writes many messages at once, on the real broker."""

import json
import time
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest
from cluster import Topic
from kafka.partitioner import murmur2
from test_kafka import _broker  # noqa: F401

from streamspec.kernels.murmur import hash_keys
from streamspec_connectors.kafka.address import Address
from streamspec_connectors.kafka.client import Connector
from streamspec_connectors.kafka.sink import KafkaSink

pytestmark = pytest.mark.thorough


def open_sink(topic):
    return closing(KafkaSink(Address.parse(topic.url), Connector(), lambda: 60))


def test_keys_are_hashed_as_by_the_client():
    keys = [np.random.default_rng(n).bytes(n % 23) for n in range(200)]
    data, ends = np.frombuffer(b"".join(keys), np.uint8), np.cumsum(list(map(len, keys)))
    assert hash_keys(data, ends).tolist() == list(map(murmur2, keys))


def test_messages_keep_their_order_and_go_to_their_keys_partition():
    topic, n = Topic(3), 9000
    keys = [None if i % 7 == 0 else b"key" * (i % 3) + b"%d" % (i % 50) for i in range(n)]
    messages = [{"n": i, "text": "é" * (i % 200)} for i in range(n)]
    with open_sink(topic) as sink:
        for start, stop in pairwise([0, 1, 2, 10, 8000, 8001, n]):
            sink.write_many(messages[start:stop], keys[start:stop])
        sink.flush()
    last = {}
    for record in (records := topic.records()):
        i = json.loads(record.value)["n"]
        assert (json.loads(record.value), record.key) == (messages[i], keys[i])
        assert not record.key or record.partition == (murmur2(record.key) & 0x7FFFFFFF) % 3
        assert i > last.get(record.partition, -1)
        last[record.partition] = i
    assert len(records) == n
    assert abs(records[0].timestamp / 1000 - time.time()) < 3600


def test_a_batch_that_is_too_large_is_split_in_order():
    topic, large = Topic(1, max_message_bytes="2000"), []
    messages = [{"n": i, "text": "x" * (3000 if i == 77 else 50)} for i in range(200)]
    with open_sink(topic) as sink:
        sink.on_too_large = lambda message, key: large.append((message["n"], key))
        for part in (messages[:100], messages[100:]):
            sink.write_many(part, [b"key"] * 100)
        sink.flush()
    assert large == [(77, b"key")]
    assert topic.messages() == messages[:77] + messages[78:]
