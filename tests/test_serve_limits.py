"""Stalled clients, and too many, against a real `streamspec serve` on loopback."""

import asyncio
import json
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import pytest
from prometheus_client import Counter
from running import ask, eventually, metrics
from starlette.responses import PlainTextResponse
from test_serve import post, serving
from uvicorn import Config
from uvicorn.server import ServerState

from streamspec.serve.connections import STATE_KEY, BoundedProtocol, ConnectionLimits

pytestmark = pytest.mark.thorough

MODEL = Path(__file__).with_name("fixtures") / "AnchorTopics-snapshot-6.safetensors"
QUESTION = {"counts": {"w0": 1}}
BODY = json.dumps(QUESTION).encode()
HEAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
REQUEST = HEAD + b"Content-Length: %d\r\n\r\n%s" % (len(BODY), BODY)
GET_PAGES = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n" * 20  # more than the kernel buffers
STALLS = {"silent": b"", "headers": HEAD, "body": REQUEST[:-1]}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    with (path := tmp_path_factory.mktemp("log") / "stderr").open("a") as stream:
        yield stream
    assert "Traceback" not in path.read_text()


@pytest.fixture(scope="module")
def port(log):
    with serving(MODEL, "--timeout", "1", stderr=log) as port:
        yield port


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def connect(port, sent):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
            connection.sendall(sent)
            return connection

        yield connect


def read_statuses(connection):
    """Read until the server closes the connection, and list the statuses of its replies."""
    received = bytearray()
    with suppress(ConnectionResetError):
        while part := connection.recv(1 << 20):
            received += part
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d{3}) ", received)]


def count_dropped(port):
    return metrics(port).get("dropped_connections_total", 0)


def test_each_kind_of_stall_is_ended_while_others_are_served(port, connect):
    before = count_dropped(port)
    stalled = [connect(port, sent) for sent in STALLS.values()]
    not_reading, idle = connect(port, GET_PAGES), connect(port, REQUEST + b"\r\n")
    assert post(port, QUESTION)[0] == 200
    assert list(map(read_statuses, stalled)) == [[408]] * 3
    eventually(lambda: count_dropped(port) == before + 4)
    assert len(read_statuses(not_reading)) < 20
    assert read_statuses(idle) == [200]
    assert count_dropped(port) == before + 4


def test_a_trickle_of_bytes_gains_no_time(port, connect):
    trickling = {
        connect(port, HEAD + b"X-Padding: "): b"a",
        connect(port, HEAD + b"Content-Length: 9000\r\n\r\n"): b" ",
        connect(port, REQUEST): b"\n",
    }

    def send_more():
        for connection, byte in list(trickling.items()):
            try:
                connection.sendall(byte)
            except OSError:
                del trickling[connection]
        return not trickling

    assert eventually(send_more)


def test_endless_headers_and_endless_pipelines_are_cut_off(port, connect):
    assert read_statuses(connect(port, HEAD + b"X-Padding: " + b"a" * 70_000)) == [431]
    assert len(read_statuses(connect(port, REQUEST * 300))) < 300
    assert read_statuses(connect(port, b"not HTTP\r\n\r\n")) == [400]


def test_pipelines_large_bodies_and_offers_of_http_2_are_answered(port, connect):
    upgrade = REQUEST.replace(b"Host", b"Connection: Upgrade\r\nUpgrade: h2c\r\nHost")
    last = REQUEST.replace(b"Host", b"Connection: close\r\nHost")
    assert read_statuses(connect(port, REQUEST * 5 + upgrade * 2 + last)) == [200] * 8
    small, large = (ask(port, "/predict", BODY + b" " * n) for n in (0, 900_000))
    assert (small[0], small) == (200, large)


def test_a_body_in_small_chunks_is_not_taken_for_headers(port, connect):
    head = HEAD + b"Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
    chunks = b"%x\r\n%s\r\n" % (len(BODY), BODY) + b"1\r\n \r\n" * 100_000
    assert read_statuses(connect(port, head + chunks + b"0\r\n\r\n")) == [200]
    trailer = connect(port, head + b"1\r\n{\r\n0\r\nX-Padding: ")
    assert post(port, QUESTION)[0] == 200  # by now the server has read that much
    trailer.sendall(b"a" * 70_000)
    assert read_statuses(trailer) == [431]


def test_a_request_counts_until_its_work_ends_although_its_client_has_gone():
    started, may_finish = [], asyncio.Event()

    async def slow_app(scope, receive, send):
        started.append(scope)
        await may_finish.wait()
        await PlainTextResponse("done")(scope, receive, send)

    async def ask_and_give_up(address):
        reader, writer = await asyncio.open_connection(*address)
        with suppress(OSError):  # the server may have refused the connection already
            writer.write(REQUEST)
            writer.write_eof()
            await reader.read()  # until the server has closed its end
        writer.close()

    async def overload():
        state = ServerState()
        limits = ConnectionLimits(600, 3, Counter("dropped", "", ["reason"], registry=None))
        config = Config(slow_app, log_config=None, ws="none")
        protocol = partial(BoundedProtocol, config, state, {STATE_KEY: limits})
        async with await asyncio.get_running_loop().create_server(protocol, "127.0.0.1") as server:
            for _ in range(10):
                await ask_and_give_up(server.sockets[0].getsockname())
            may_finish.set()
            await asyncio.gather(*state.tasks)
        return state.connections

    assert (asyncio.run(overload()), len(started)) == (set(), 3)


def test_replies_without_a_body_are_sent(port, connect):
    head = REQUEST.removesuffix(BODY).replace(b"Host", b"Expect: 100-continue\r\nHost")
    connection = connect(port, head)
    assert connection.recv(100).startswith(b"HTTP/1.1 100")
    ask_for_head = b"HEAD /openapi.json HTTP/1.1\r\nHost: localhost\r\n%s\r\n"
    connection.sendall(BODY + ask_for_head % b"" + ask_for_head % b"Connection: close\r\n")
    assert read_statuses(connection) == [200] * 3


def test_stalled_clients_give_way_to_new_ones(log, connect):
    with serving(MODEL, "--max-connections", "5", "--timeout", "600", stderr=log) as port:
        not_reading = connect(port, GET_PAGES)
        assert not_reading.recv(12) == b"HTTP/1.1 200"
        stalled = []
        for sent in [*STALLS.values()] * 5:
            stalled.append(connect(port, sent))
            assert post(port, QUESTION)[0] == 200
        assert list(map(read_statuses, stalled[:-5])) == [[503]] * 10
        assert len(read_statuses(not_reading)) < 19
        assert count_dropped(port) >= 11
        for connection in stalled:
            connection.close()


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on open files")
def test_the_limit_on_open_files_is_raised_or_named():
    program = """
import resource
from streamspec.serve.connections import reserve_files
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 600))
reserve_files(500)
print(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
reserve_files(600)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert int(result.stdout) > 500
    assert "lower --max-connections" in result.stderr
