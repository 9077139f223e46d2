"""A webhook on loopback, and events with every field for the code that shows them."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from streamspec import Event

SECRET = "swordfish"
START = 1.7e9  # 2023-11-14T22:13:20Z


class Webhook:
    """`answer` takes a message and returns the status. `taken` lists those that got a 200."""

    def __init__(self, answer):
        self.answer, self.taken, self.requests, self.url = answer, [], [], ""

    @property
    def numbers(self):
        return [message["number"] for message in self.taken]


@contextmanager
def webhook(answer=lambda message: 200):
    hook = Webhook(answer)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            hook.requests.append((self.path, self.headers))
            status = hook.answer(message)
            if status == 200:
                hook.taken.append(message)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *args: None  # a sender that has timed out hangs up
        hook.url = f"http://me:{SECRET}@127.0.0.1:{server.server_port}/{SECRET}?a=1,{SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hook
        finally:
            server.shutdown()


def texts_of(events):
    return (f"event {event.number}: {event}" for event in events)


def every_kind(ids, label="charged twice card"):
    """A burst that ends and becomes a topic, the other changes, and two incidents left open."""
    a, b, c, *_ = ids

    def counts(incident, since, observed, expected):
        return {
            "incident": incident,
            "since": since,
            "since_time": START + 60 * since,
            "observed": observed,
            "expected": expected,
            "examples": (since, since + 4, since + 9),
        }

    rows = [
        ("burst", a, "outage login error", 1530, counts(1, 1500, 14, 0.42)),
        ("ended", a, "outage login error", 1800, counts(1, 1500, 175, 12.3)),
        ("born", c, "outage login", 2048, {"incident": 1}),
        ("split", b, "refund fee", 2100, {"related": a}),
        ("joined", 90, "refund late", 2200, {"related": b}),
        ("returned", a, "card lost", 2300, {}),
        ("shifted", a, "card stolen", 2400, {}),
        ("retired", 91, "old app", 2500, {}),
        ("surged", b, "refund fee", 2600, {}),
        ("surged", b, "refund fee", 2900, counts(10, 2850, 31, 9.0)),
        ("burst", None, label, 2990, counts(11, 2960, 12, 0.03)),
    ]
    return tuple(
        Event(number, kind, i, words, 0.1, n_seen, START + 60 * n_seen, **more)
        for number, (kind, i, words, n_seen, more) in enumerate(rows, 1)
    )
