"""The public face of the NMF."""

from collections.abc import Mapping, Sequence
from typing import Any

from streamspec.core.clock import HalfLife
from streamspec.core.events import DEFAULT_FALSE_ALARM_RATE
from streamspec.core.suggestion import Size
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.algorithm import DEFAULT_VOCABULARY
from streamspec.topics.buffer import BufferCapacity
from streamspec.topics.estimator import BagOfWordsEstimator
from streamspec.topics.nmf import records
from streamspec.topics.nmf.algorithm import NmfAlgorithm, NmfState
from streamspec.topics.nmf.snapshot import NmfSnapshot
from streamspec.topics.records import Document, DocumentTable
from streamspec.types import Token


class OnlineNMF(BagOfWordsEstimator[NmfState, NmfSnapshot]):
    """Non-negative rows as sums of a few non-negative components, by least squares.

    The objective is the mean over rows x of ½‖x - Vu‖² + p(u), plus p(V). V holds the components,
    u is a row's embedding, and p is `l1` times the sum plus `l2` times half the sum of squares.
    A row is `{feature: value}`, and the values may be counts or real numbers.

    Parameters
    ----------
    n_components : int or "auto", default 20
        The most components to find: up to 300, or 40 with `missing`. There are fewer if the rows'
        rank is lower, or they are counts and the rest is their noise. With "auto", each refresh
        takes the number that `suggest_k` gives, up to 40.
    l1 : float, default 0
        The penalty on the sums of both factors.
    l2 : float, default 0
        The penalty on their sums of squares.
    missing : {None, "nan", "absent"}, default None
        With None an absent feature is 0, and None or NaN is an error. With "nan" those two are
        gaps. With "absent" so is each absent feature, as in a table of ratings.
    max_vocabulary : int, default 30000
        The most words to keep. Frequent new words replace the rarest.
    filter_words : bool, default True
        Whether, in natural language, to leave out function words, numbers, codes, and repeated
        passages such as footers.
    tokenizer : Tokenizer, optional
        With one, the model also takes raw text, and so do its snapshots and saved files.
    sample_size : int, optional
        The capacity of the sample that EM refines on, in entries. A document takes one for each
        of its distinct words, and a few for itself. By default it depends on the model's size.
    half_life : float or timedelta, optional
        After so many records, or so much event time, a record counts half. By default none decays.
    false_alarm_rate : float, default 5e-5
        Under a half-life, the alerts per record that a stream without change may raise. A higher
        rate announces a burst sooner. With 0 there are no alerts.
    refresh_every : int, optional
        The number of records between solves. By default it grows up to 65,536, and is at most a
        half-life.
    polish : bool, default True
        Whether alternating least squares refines each solve on a bounded sample of the rows, and
        takes an online step at each flush.

        With False the components are those of the anchor features, and change only at a refresh.
        No sample or validation set is kept, so every solve is adopted untested, and `suggest_k`
        has only the spectrum. `missing`, `l1` and `l2` are refused. Rows still wait in the buffer
        until it is flushed, and each feature keeps hashes of up to five rows.
    device : {"auto", "cpu", "cuda"}, default "auto"
        Where refreshes run. "auto" takes a GPU, if there is one, for a large model.
    seed : int or None, default 0
        The same seed, records and refreshes give the same model. None draws one.

    Attributes
    ----------
    n_seen : int
        The number of records that have been learnt.
    events : tuple of Event
        The latest alerts, and changes among the topics.

    References
    ----------
    Cichocki and Phan, "Fast Local Algorithms for Large Scale Nonnegative Matrix and Tensor
    Factorizations".

    Arora et al., "A Practical Algorithm for Topic Modeling with Provable Guarantees".

    Examples
    --------
    >>> import random, streamspec
    >>> rng, model = random.Random(0), streamspec.OnlineNMF(n_components=2)
    >>> for _ in range(200):
    ...     bread, cake = rng.random(), rng.random()
    ...     model.learn_one({"flour": 5 * bread + 2 * cake, "yeast": bread, "sugar": 2 * cake})
    >>> model.refresh().reason
    'the data supports 2 of 2 components'
    >>> round(model.complete_one({"flour": None, "yeast": 0.5, "sugar": 1})["flour"], 1)
    3.5
    """

    _size_setting = "n_components"

    def __init__(
        self,
        n_components: Size = 20,
        *,
        l1: float = 0.0,
        l2: float = 0.0,
        missing: str | None = None,
        max_vocabulary: int = DEFAULT_VOCABULARY,
        filter_words: bool = True,
        tokenizer: Tokenizer | None = None,
        sample_size: int | None = None,
        half_life: HalfLife = None,
        false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
        refresh_every: int | None = None,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        algorithm = NmfAlgorithm(
            size=n_components,
            l1=l1,
            l2=l2,
            missing=missing,
            max_vocabulary=max_vocabulary,
            filter_words=filter_words,
            tokenizer=tokenizer,
            sample_size=sample_size,
            half_life=half_life,
            false_alarm_rate=false_alarm_rate,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)
        self.n_components = n_components
        self.l1 = l1
        self.l2 = l2
        self.missing = missing
        self._capacity = BufferCapacity()

    def complete_one(self, x: Mapping[Token, Any]) -> dict[Token, Any]:
        """Fill in the gaps of a row.

        Parameters
        ----------
        x : dict
            A row. None and NaN are gaps, and under `missing="absent"` so is each absent feature.

        Returns
        -------
        dict
            A copy with a value in the gap of each known feature, once the model is ready.

        Raises
        ------
        BadRecord
            If a value is negative or not a number.
        """
        return self._current().complete_one(x)

    def _read_one(self, x: Any) -> Document:
        return records.read_one(x, self.tokenizer, self.missing)

    def _read_many(self, X: Any, words: Sequence[Token] | None) -> DocumentTable:
        return records.read_many(X, words, self.tokenizer, self.missing)
