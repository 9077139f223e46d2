"""The public methods by which a user curates any topic model."""

from collections.abc import Iterable, Sequence
from typing import Any

from streamspec.core.estimator import AnyEstimator, Estimator, exclusive
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.algorithm import StateT, TopicSnapshotT
from streamspec.topics.buffer import DocumentBuffer
from streamspec.topics.curation.choices import Curation, Edit
from streamspec.topics.curation.editing import spell_words


class CuratedEstimator(Estimator[StateT, DocumentBuffer, TopicSnapshotT]):
    """An estimator whose topics a user can name, join, hide and seed."""

    tokenizer: Tokenizer | None

    @property
    def curation(self) -> Curation:
        """The names, joins, hidden topics, stop words and seeds that have been given."""
        return self._state.curation

    def name_topic(self, id: int, name: str | None) -> None:
        """Give a topic a name, which every output then uses as its label.

        The name stays with the id. If the topic is retired, the name is kept for its return.

        Parameters
        ----------
        id : int
            The topic's id.
        name : str or None
            Up to 100 characters. None takes the name away.

        Raises
        ------
        ValueError
            If there is no such topic, or the name is empty or too long.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.AnchorTopics(2)
        >>> model.learn_many([{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 50)
        >>> space = model.predict_one({"orbit": 1})
        >>> model.name_topic(space, "Space")
        >>> model.snapshot().labels()[space]
        'Space'
        """
        self._edit([Edit("name", (id,), name)])

    def join_topics(self, ids: Iterable[int], name: str | None = None) -> None:
        """Show several topics as one, under the first id. Its share is the sum of theirs.

        The model goes on learning them apart, so `separate_topics` can undo this at any time.

        Parameters
        ----------
        ids : iterable of int
            Two or more topics, which may themselves have been joined.
        name : str, optional
            By default it is that of the first topic which has one.

        Raises
        ------
        ValueError
            If a topic does not exist or is hidden, or there is only one.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.AnchorTopics(2)
        >>> model.learn_many([{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 50)
        >>> model.join_topics([0, 1], "News")
        >>> model.snapshot().labels()
        {0: 'News'}
        """
        self._edit([Edit("join", tuple(ids), name)])

    def separate_topics(self, id: int) -> None:
        """Undo `join_topics`. Each member has the id and the name that it had before.

        Parameters
        ----------
        id : int
            That of any member.

        Raises
        ------
        ValueError
            If there is no such topic.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.AnchorTopics(2)
        >>> model.learn_many([{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 50)
        >>> model.join_topics([0, 1])
        >>> model.separate_topics(0)
        >>> model.snapshot().ids
        (0, 1)
        """
        self._edit([Edit("separate", (id,))])

    def hide_topic(self, id: int) -> None:
        """Leave a topic out of every output. A document whose main topic it is then has none.

        The other topics keep their weights and shares, which therefore sum to less than 1.

        Parameters
        ----------
        id : int
            The topic's id.

        Raises
        ------
        ValueError
            If there is no such topic, or no other is shown.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.AnchorTopics(2)
        >>> model.learn_many([{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 50)
        >>> model.hide_topic(model.predict_one({"orbit": 1}))
        >>> len(model.snapshot().ids), model.predict_one({"orbit": 1})
        (1, None)
        """
        self._edit([Edit("hide", (id,))])

    def unhide_topic(self, id: int) -> None:
        """Undo `hide_topic`.

        Parameters
        ----------
        id : int
            The topic's id, which `curation.hidden` lists.

        Raises
        ------
        ValueError
            If there is no such topic.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.AnchorTopics(2)
        >>> model.learn_many([{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 50)
        >>> model.hide_topic(0)
        >>> model.unhide_topic(0)
        >>> model.snapshot().ids
        (0, 1)
        """
        self._edit([Edit("unhide", (id,))])

    def add_stop_words(self, words: Iterable[str]) -> None:
        """Leave words out of the topics, whatever their letter case.

        Labels, predictions and alerts ignore them at once, and the next refresh solves without
        them.

        Parameters
        ----------
        words : iterable of str
            The words, which need not have occurred yet.

        Raises
        ------
        TypeError
            If `words` is one string.
        ValueError
            If one is a seed's keyword.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.AnchorTopics(2)
        >>> model.learn_many([{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 50)
        >>> model.add_stop_words(["rocket"])
        >>> model.snapshot().top_words(1)[model.predict_one({"orbit": 1})]
        ['orbit']
        """
        self._edit([Edit("stop", words=_list_words(words))])

    def remove_stop_words(self, words: Iterable[str]) -> None:
        """Undo `add_stop_words`.

        The words are back in the topics by the next refresh. Under a half-life they come back as
        new documents use them.

        Parameters
        ----------
        words : iterable of str
            The words. Those that the tokenizer drops were never counted, and cannot come back.

        Raises
        ------
        TypeError
            If `words` is one string.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.AnchorTopics(2)
        >>> model.add_stop_words(["regards", "thanks"])
        >>> model.remove_stop_words(["Thanks"])
        >>> model.curation.stop_words
        ('regards',)
        """
        self._edit([Edit("unstop", words=_list_words(words))])

    @exclusive
    def seed_topic(self, words: Iterable[str], name: str | None = None) -> int:
        """Ask for a topic about some keywords, before or during learning.

        It takes one of the model's places as soon as five sampled documents have a keyword, and
        keeps it for as long as they do. The rest of its words are learnt, as are the other topics.

        Parameters
        ----------
        words : iterable of str
            Up to 100 keywords. They will belong to this topic alone.
        name : str, optional
            A name for the topic. If the same keywords are given again, it keeps any that it has.

        Returns
        -------
        int
            The topic's id.

        Raises
        ------
        TypeError
            If `words` is one string.
        ValueError
            If a word is a stop word or another seed's, if every place is seeded, or if the model
            takes no seeds. With the polish, `AnchorTopics`, `TensorTopics`, `SparseTopics` and
            `EmbeddingTopics` do.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.AnchorTopics(2)
        >>> space = model.seed_topic(["orbit"], "Space")
        >>> model.learn_many([{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 50)
        >>> model.predict_one({"rocket": 1}) == space
        True
        """
        edit = Edit("seed", (), name, _list_words(words))
        self._edit([edit])
        keywords = spell_words(edit.words, self.tokenizer)
        return next(seed.id for seed in self.curation.seeds if seed.words == keywords)

    def unseed_topic(self, id: int) -> None:
        """Undo `seed_topic`. The topic and its name stay for as long as the data supports it.

        Parameters
        ----------
        id : int
            The topic's id.

        Raises
        ------
        ValueError
            If there is no such topic.

        Examples
        --------
        >>> import streamspec
        >>> model = streamspec.AnchorTopics(2)
        >>> model.unseed_topic(model.seed_topic(["orbit"]))
        >>> model.curation.seeds
        ()
        """
        self._edit([Edit("unseed", (id,))])

    @exclusive
    def _edit(self, edits: Sequence[Edit]) -> None:
        changes = [edit for edit in edits if edit.action != "refresh"]
        # A seed's topic starts from the sample, which must have the latest documents.
        self._learner.edit(changes, needs_flush=any(edit.action == "seed" for edit in changes))
        self._unsaved_edits += tuple(changes)
        if len(changes) < len(edits):
            self.refresh()

    def _resume(self, stored: AnyEstimator) -> None:
        """Go on from a stored model, and repeat on it the edits that were made on this one."""
        edits, curation = self._unsaved_edits, self.curation
        super()._resume(stored)
        self._forget_edits()
        if edits and curation != self.curation:
            self._edit(edits)


def _list_words(words: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(words, str):
        raise TypeError("words takes a collection of words, not one string")
    return tuple(words)
