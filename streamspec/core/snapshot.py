"""What every family's snapshot has."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from streamspec.core.batches import to_columns
from streamspec.core.events import Event
from streamspec.core.history import History
from streamspec.core.incidents import portable_event
from streamspec.core.registry import get_task, resolve
from streamspec.errors import BadRecord
from streamspec.storage import files
from streamspec.storage.atomic import SHARED
from streamspec.storage.codec import ByFields
from streamspec.types import Floats


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot(ByFields):
    """A model as it stood after some number of records.

    It is immutable, holds no records, and predicts by itself, so any thread may use it. In a
    notebook it displays as its report.

    Attributes
    ----------
    ids : tuple of int
        The components' ids. A component keeps its id for as long as it is the same thing.
    weights : (ids,) array
        Each component's share of the stream.
    n_seen : int
        The number of records that had been learnt.
    reason : str
        Why the model is not ready, or else what the data supports.
    history : History
        Each component's share of the stream over time.
    events : tuple of Event
        The latest 500 alerts and changes among the components, oldest first.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.AnchorTopics(2)
    >>> model.learn_many([{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 50)
    >>> snapshot = model.snapshot()
    >>> snapshot.ready, snapshot.ids, snapshot.n_seen
    (True, (0, 1), 100)
    """

    # A subclass is a `@stored` dataclass that sets `family`, and defines `labels` and `answer`.

    family: ClassVar[str]  # the name of its task in the registry

    ids: tuple[int, ...]
    weights: Floats
    n_seen: int
    reason: str
    history: History = field(default_factory=History, kw_only=True)
    events: tuple[Event, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        for attribute in fields(self):
            value = getattr(self, attribute.name)
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} after {self.n_seen:,} records: {self.reason}>"

    def _repr_html_(self) -> str:
        html: str = resolve(get_task(self.family).report.notebook)(self)
        return html

    @property
    def ready(self) -> bool:
        """Whether the model has any components yet."""
        return bool(self.ids)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the `shareable` snapshot atomically, for `streamspec.load` to read.

        Parameters
        ----------
        path : str or path
            The file to write or replace.
        """
        files.write(Path(path), {"snapshot": self.shareable()}, {}, SHARED)

    def shareable(self) -> Self:
        """Leave out anything that might give a record away, such as rare tokens and users.

        Returns
        -------
        Snapshot
            What `save`, an export, a report and the server show.
        """
        raise NotImplementedError

    def labels(self) -> dict[int, str]:
        """Name each component in a few words, which are safe to share.

        Returns
        -------
        dict
            The labels, by id.
        """
        raise NotImplementedError

    def answer(self, x: Any) -> Mapping[str, Any]:
        """Predict for a record, as `streamspec predict` and the server do.

        Parameters
        ----------
        x
            The record, in the family's own form.

        Returns
        -------
        dict
            JSON data.

        Raises
        ------
        BadRecord
            If the record is not one that the model can be asked about.
        """
        raise NotImplementedError

    def answer_many(self, questions: Sequence[Any]) -> Sequence[Mapping[str, Any]]:
        """Do `answer` for each of many records. For topics and experts that is much faster.

        Parameters
        ----------
        questions : sequence
            The records, each as `answer` takes it.

        Returns
        -------
        list of dict
            The answers, in order.

        Raises
        ------
        BadRecord
            If any record is not one that the model can be asked about.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.AnchorTopics(2)
        >>> model.learn_many([{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 50)
        >>> answers = model.snapshot().answer_many([{"orbit": 1}, {"homework": 1}])
        >>> [answer["topic"] is None for answer in answers]
        [False, True]
        """
        return list(map(self.answer, questions))

    def tabulate(self, questions: Sequence[Any]) -> dict[str, list[Any]]:
        """Predict for many records, as the columns that `streamspec predict --output` adds.

        Parameters
        ----------
        questions : sequence
            The records, each as `answer` takes it, or a batch as `predict_many` takes it.

        Returns
        -------
        dict
            By the name of each column, its cells. They are numbers, text or None.

        Raises
        ------
        BadRecord
            If any record is not one that the model can be asked about.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.MixedRankings()
        >>> model.learn_one({"winner": "tea", "loser": "rum"})
        >>> model.snapshot().tabulate([{"left": "rum", "right": "tea"}])["predicted_winner"]
        ['tea']
        """
        return to_columns(self.answer_many(questions), first=())

    def describe(self, n: int = 10) -> Mapping[str, Any]:
        """Summarise the model, as `streamspec show --json` does.

        Parameters
        ----------
        n : int
            How many words or items to give for each component.

        Returns
        -------
        dict
            JSON data with `n_seen`, `ready` and `reason`, to which a family adds its components.
        """
        return {"n_seen": self.n_seen, "ready": self.ready, "reason": self.reason}

    def to_frames(self, backend: str = "pandas", n: int = 10) -> dict[str, Any]:
        """Return the model's tables as data frames.

        They have the same columns whether or not the model is ready.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}
            The library of the frames, which must be installed.
        n : int
            How many words or items to give for each component.

        Returns
        -------
        dict
            The frames, by name. Every family has "history" and "events", and also:

            - Topics: "topics" and "words", and for a network "edges".
            - Votes and ratings: "leaderboard", "groups", "group_items" and "score_history".
            - Experts: "experts" and "coefficients".

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.MixedRankings()
        >>> model.learn_one({"winner": "tea", "loser": "coffee"})
        >>> model.snapshot().to_frames()["leaderboard"][["rank", "item"]]
           rank    item
        0     1     tea
        1     2  coffee
        """
        frames: dict[str, Any] = resolve("streamspec.frames:to_frames")(self, backend, n)
        return frames

    def portable(self) -> dict[str, Any]:
        """Gather all that a program without streamspec needs to predict.

        Returns
        -------
        dict
            The description and the parameters, as the JSON file of an export holds them. Arrays
            are left as they are.
        """
        own = {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}
        del own["history"], own["events"]  # an export takes these from `changes`
        return {"family": self.family, **own, **self.describe()}

    def changes(self) -> dict[str, Any]:
        """Gather the events and the history.

        Returns
        -------
        dict
            Both, as the JSON file of an export holds them.
        """
        events = list(map(portable_event, self.events))
        return {"events": events, "history": self.history.portable()}

    def warm_up(self) -> None:
        """Answer once, so that no later question waits for caches or for the compiler."""
        with suppress(BadRecord):
            self.answer({})

    def _ranked(self, values: Iterable[float]) -> list[tuple[int, float]]:
        """Pair each id with its value, the largest first."""
        return sorted(zip(self.ids, values, strict=True), key=lambda pair: -pair[1])


def round_shares(ids: tuple[int, ...], mixes: Floats) -> list[dict[int, float]]:
    """Write each row's shares of these ids to four places, the largest first."""
    order = np.argsort(-mixes, axis=1, kind="stable")
    shares = np.take_along_axis(mixes, order, axis=1).astype(np.float64).round(4)
    # Two lists for each row would keep the garbage collector busy.
    pairs = zip(np.array(ids, int)[order].ravel().tolist(), shares.ravel().tolist(), strict=True)
    return [dict(islice(pairs, len(ids))) for _ in range(len(mixes))]
