"""A topic model as a scikit-learn transformer."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from streamspec.core.clock import HalfLife
from streamspec.core.registry import get_task, resolve
from streamspec.core.settings import check_choice
from streamspec.core.suggestion import Size
from streamspec.evaluation.api import evaluate
from streamspec.sklearn.base import StreamingEstimator
from streamspec.sklearn.columns import assign_columns, name_top_words
from streamspec.sklearn.texts import are_texts, read_texts
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.estimator import BagOfWordsEstimator
from streamspec.types import Floats, Integers, Token

NO_TOPIC = -1


class TopicTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StreamingEstimator):  # type: ignore[misc]
    """Turns texts, or their word counts, into the shares of their topics.

    X is a list, series or one-column frame of texts, or else a matrix or data frame of counts or
    tf-idf weights. A text may also be a list of tokens, or a dict of their counts. Here a topic is
    known by its column in the result of `transform`, which it keeps as long as it keeps its id.

    Parameters
    ----------
    n_topics : int or "auto", default 20
        The number of columns. Those for which the data supports no topic hold zeros. With "auto"
        `fit` chooses the number, and `partial_fit` can only go on from there.
    method : str, default "anchor"
        The model, as the option `--method` names it: "anchor", "tensor", "single", "stable",
        "inverse_gaussian", "sparse", "network" or "nmf".
    vectorizer : transformer, optional
        A `CountVectorizer` or the like, to count the texts in place of streamspec's `Tokenizer`.
        A clone is fitted in `fit`, or on the first batch of `partial_fit`. Unlike an earlier step
        of a pipeline, it tells the model the words, so that function words are recognised.
    words : sequence, optional
        The word of each column of counts. By default they are a data frame's column names, or
        else the columns' numbers.
    half_life : float or timedelta, optional
        After so many documents, or so much event time, a document counts half.
    settings : dict, optional
        Further arguments of the streamspec estimator, such as `max_vocabulary` or `tokenizer`.
    random_state : int, RandomState or None, default 0
        An integer is the streamspec estimator's `seed`.

    Attributes
    ----------
    model_ : Estimator
        The streamspec estimator, for `save`, `write_report` and the like.
    snapshot_ : TopicSnapshot
        The snapshot that predicts.
    topic_ids_ : ndarray of shape (n_topics,)
        The id of each column's topic, or -1 if it has none.
    vectorizer_ : transformer or None
        The fitted clone of `vectorizer`.
    n_features_in_ : int
        The number of columns of counts. It is not set for texts.
    feature_names_in_ : ndarray of str
        Their names, if they came in a data frame.

    Examples
    --------
    >>> from streamspec.sklearn import TopicTransformer
    >>> texts = ["rocket orbit rocket", "team goal team"] * 50
    >>> topics = TopicTransformer(n_topics=3).fit(texts)
    >>> topics.transform(["The rocket is in orbit"]).shape
    (1, 3)
    >>> [column] = topics.predict(["The rocket is in orbit"])
    >>> topics.top_words(2)[column]
    ['rocket', 'orbit']
    """

    _n_features_out: Any

    def __init__(
        self,
        n_topics: Size = 20,
        *,
        method: str = "anchor",
        vectorizer: Any = None,
        words: Sequence[Token] | None = None,
        half_life: HalfLife = None,
        settings: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_topics = n_topics
        self.method = method
        self.vectorizer = vectorizer
        self.words = words
        self.half_life = half_life
        self.settings = settings
        self.random_state = random_state

    def fit(self, X: Any, y: object = None, t: Any = None) -> Self:
        """Learn a new model from documents, and solve it.

        Parameters
        ----------
        X : texts, or counts of shape (documents, words)
            The documents.
        y : optional
            Ignored.
        t : time or sequence of times, optional
            The documents' times, which a `half_life` in time needs.

        Returns
        -------
        self
            This estimator.

        Raises
        ------
        ValueError
            If a document is bad, or there are too few for any topic.
        """
        model = self._start(X, t)
        model.refresh()
        snapshot = model.snapshot()
        if not snapshot.ready:
            columns = "" if self._width is None else f" and n_features={self._width}"
            raise ValueError(f"no topics with n_samples={model.n_seen}{columns}: {snapshot.reason}")
        if self.n_topics == "auto":  # a later refresh must not find more topics than columns
            self._n_features_out = len(snapshot.ids)
            model = model.resized(self._n_features_out)
        return self._adopt(model)

    def partial_fit(self, X: Any, y: object = None, t: Any = None) -> Self:
        """Learn a further batch. The model is solved at growing intervals, and by `refresh`.

        Parameters
        ----------
        X : texts, or counts of shape (documents, words)
            The documents, in the same form as before.
        y : optional
            Ignored.
        t : time or sequence of times, optional
            The documents' times, which a `half_life` in time needs.

        Returns
        -------
        self
            This estimator.
        """
        if self.__sklearn_is_fitted__():
            self.model_.learn_many(self._read(X), t, words=self._words)
            return self._finish_batch(self.model_)
        if self.n_topics == "auto":
            raise ValueError("the columns must be fixed: give n_topics a number, or call fit first")
        return self._finish_batch(self._start(X, t))

    def transform(self, X: Any) -> Floats:
        """Find each topic's share of each document.

        Parameters
        ----------
        X : texts, or counts of shape (documents, words)
            The documents, in the same form as for `fit`.

        Returns
        -------
        ndarray of shape (documents, n_topics)
            The shares, or for "nmf" the amounts. A document with no known word has the shares
            that are usual in the stream.
        """
        check_is_fitted(self)
        found = self.snapshot_.transform_many(self._read(X), words=self._words)
        shares = np.zeros((len(found), len(self.topic_ids_)))
        shares[:, self._list_columns()] = found
        return shares

    def predict(self, X: Any) -> Integers:
        """Find each document's main topic.

        Parameters
        ----------
        X : texts, or counts of shape (documents, words)
            The documents, in the same form as for `fit`.

        Returns
        -------
        ndarray of shape (documents,)
            The topic's column, or -1 if the topic is hidden or none of the words is known.
        """
        check_is_fitted(self)
        ids = self.snapshot_.predict_many(self._read(X), words=self._words)
        return np.fromiter(map(self._column_of.get, ids, repeat(NO_TOPIC)), np.int64, len(ids))

    def score(self, X: Any, y: object = None) -> float:
        """Measure how well the topics predict held-out words. Higher is better.

        Half of each document gives its topics, and these predict the other half. So more topics
        score higher only if they generalise. Function words and unknown words are not scored, so
        compare only models of one vocabulary.

        Parameters
        ----------
        X : texts, or counts of shape (documents, words)
            Documents that have not been learnt.
        y : optional
            Ignored.

        Returns
        -------
        float
            The mean log-likelihood of a word, which is minus the logarithm of the `perplexity`
            that `streamspec.evaluate` gives.
        """
        check_is_fitted(self)
        scores = evaluate(self.snapshot_, self._read(X), words=self._words)
        return -float(np.log(scores["perplexity"]))

    def top_words(self, n: int = 10, words: Sequence[Token] | None = None) -> list[list[Token]]:
        """List the words that best describe each column's topic.

        Parameters
        ----------
        n : int, default 10
            The most words for each topic.
        words : sequence, optional
            The word of each column of counts, if the model knows them only by number. In a
            pipeline, pass `pipeline[:-1].get_feature_names_out()`. Function words are left out.

        Returns
        -------
        list of lists
            For each column, the words, the best first. A column without a topic has none.
        """
        check_is_fitted(self)
        if words is None:
            by_id = self.snapshot_.top_words(n)
        elif len(words) == len(self.words_):
            by_id = name_top_words(self.snapshot_, dict(zip(self.words_, words, strict=True)), n)
        else:
            raise ValueError(f"words has {len(words):,} names for {len(self.words_):,} columns")
        return [by_id.get(topic, []) for topic in self.topic_ids_.tolist()]

    @property
    def words_(self) -> Any:
        """The word of each column of `components_`.

        For counts they are the columns of X. For texts they are the model's vocabulary, which
        `partial_fit` changes.
        """
        check_is_fitted(self)
        if self._words is not None:
            return np.fromiter(self._words, object)
        if self._width is not None:
            return np.arange(self._width)
        return np.fromiter(self.snapshot_.words, object)

    @property
    def components_(self) -> Floats:
        """Each topic's probability of each of `words_`, with 0 for function words."""
        words, snapshot = self.words_.tolist(), self.snapshot_
        position = {word: i for i, word in enumerate(words)}
        places = np.fromiter(map(position.get, snapshot.words, repeat(-1)), np.intp)
        is_shown = (places >= 0) & ~snapshot.background  # a merge may have brought other words
        components = np.zeros((len(self.topic_ids_), len(words)))
        cells = np.ix_(self._list_columns(), places[is_shown])
        components[cells] = snapshot.topic_word[:, is_shown]
        return components

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags

    def _start(self, X: Any, t: Any) -> Any:
        """Return a new model that has learnt the first batch, whose form the others must have."""
        self._forget()
        self._takes_texts = self.vectorizer is not None or are_texts(X)
        if self._takes_texts and self.words is not None:
            raise ValueError("words names columns of counts, so leave it out for texts")
        model = self._create_model()
        self.vectorizer_, words = None, self.words
        if self.vectorizer is not None:
            self.vectorizer_ = clone(self.vectorizer)
            batch = self.vectorizer_.fit_transform(read_texts(X))
            if hasattr(self.vectorizer_, "get_feature_names_out"):  # hashing has no names
                words = self.vectorizer_.get_feature_names_out()
        else:
            batch = self._read(X, reset=True)
            words = getattr(self, "feature_names_in_", None) if words is None else words
        self._words = None if words is None else list(words)
        self._width = None if isinstance(batch, list) else batch.shape[1]
        self._column_of: dict[int, int] = {}
        self._n_features_out = self.n_topics
        model.learn_many(batch, t, words=self._words)
        return model

    def _create_model(self) -> Any:
        methods = get_task("topics").methods
        classes = {name: resolve(method.estimator) for name, method in methods.items()}
        choices = (name for name in methods if issubclass(classes[name], BagOfWordsEstimator))
        check_choice("method", self.method, list(choices))
        tokenizer = Tokenizer() if self._takes_texts and self.vectorizer is None else None
        settings = {
            "tokenizer": tokenizer,
            **methods[self.method].settings,
            **(self.settings or {}),
        }
        return classes[self.method](
            self.n_topics, half_life=self.half_life, seed=self._draw_seed(), **settings
        )

    def _read(self, X: Any, reset: bool = False) -> Any:
        """Check a batch, and return it as a list of texts or a matrix of counts."""
        if self._takes_texts:
            texts = read_texts(X)
            return texts if self.vectorizer_ is None else self.vectorizer_.transform(texts)
        if are_texts(X):
            raise ValueError("this model was fitted on counts, so count the texts in the same way")
        counts = validate_data(self, X, reset=reset, accept_sparse="csr")
        check_non_negative(counts, type(self).__name__)
        return counts

    def _adopt(self, model: Any) -> Self:
        """Also give each new topic a column."""
        super()._adopt(model)
        self._column_of = assign_columns(self._column_of, self.snapshot_.ids, self._n_features_out)
        self.topic_ids_ = np.full(self._n_features_out, NO_TOPIC)
        self.topic_ids_[self._list_columns()] = self.snapshot_.ids
        return self

    def _list_columns(self) -> Integers:
        """Return the column of each of the snapshot's topics."""
        return np.fromiter(map(self._column_of.get, self.snapshot_.ids), np.intp)
