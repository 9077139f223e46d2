"""A worker's process: its link to the run, and its beginning and end."""

import logging
import os
import pickle
import signal
import sys
import traceback
from contextlib import ExitStack
from queue import SimpleQueue
from threading import Lock, Thread
from typing import BinaryIO

from streamspec.daemon.workers.protocol import Failure, Job, LogLine, Reply, Report
from streamspec.daemon.workers.reading import ShareReader
from streamspec.errors import BadSource


class Link(logging.Handler):
    """Sends reports and log lines to the run. It ends the process as soon as the run has gone."""

    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        super().__init__()
        self._incoming, self._outgoing = incoming, outgoing
        self._replies: SimpleQueue[Reply] = SimpleQueue()
        self._writing = Lock()

    def receive_job(self) -> Job:
        """Read the job, and from then on the replies in another thread."""
        job: Job = pickle.load(self._incoming)
        Thread(target=self._receive_replies, daemon=True).start()
        return job

    def has_reply(self) -> bool:
        """Say whether `receive` would return at once."""
        return not self._replies.empty()

    def receive(self) -> Reply:
        """Wait for the next reply."""
        return self._replies.get()

    def send(self, message: Report | LogLine | Failure) -> None:
        """Send a message, from any thread."""
        content = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self._writing:
            try:
                self._outgoing.write(content)
                self._outgoing.flush()
            except OSError:
                os._exit(1)

    def emit(self, record: logging.LogRecord) -> None:
        """Send a log line."""
        self.send(LogLine(record.name, record.levelno, record.getMessage()))

    def _receive_replies(self) -> None:
        try:
            while True:
                self._replies.put(pickle.load(self._incoming))
        finally:
            os._exit(1)  # a worker has nothing to save


def main() -> None:
    """Do the job that standard input gives."""
    # A service manager may signal every process of a run, and only the run may decide to stop.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    link = Link(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # so that nothing that is printed gets among the pickles
    try:
        job = link.receive_job()
        logger = logging.getLogger("streamspec")
        logger.setLevel(job.log_level)
        logger.addHandler(link)
        with ExitStack() as stack:
            ShareReader(job, link, stack).read()
    except Exception as error:
        link.send(Failure(_make_portable(error)))
        os._exit(1)
    os._exit(0)  # the interpreter's own shutdown would wait for the thread on standard input


def _make_portable(error: Exception) -> Exception:
    """Return an error that survives pickling, with the traceback of an unexpected one as a note."""
    trace = "".join(traceback.format_exception(error))
    try:
        portable: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        portable = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(error, BadSource | OSError):
        portable.add_note(f"In a worker:\n{trace}")
    return portable


if __name__ == "__main__":
    main()
