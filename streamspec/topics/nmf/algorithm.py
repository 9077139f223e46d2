"""The refresh of an NMF: start from anchor features, and fit the sample by alternating HALS."""

from dataclasses import dataclass, field, replace
from numbers import Real

import numpy as np

from streamspec.core.algorithm import Context, Proposal
from streamspec.core.history import Mixtures
from streamspec.core.settings import check_choice
from streamspec.errors import Unsolvable
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.nmf import EmbeddingPrior, NmfObjective, NmfSums
from streamspec.solvers.solution import Solution
from streamspec.storage.codec import stored
from streamspec.topics.algorithm import TopicAlgorithm
from streamspec.topics.anchor import SIMPLEX_STEPS, split_by_anchors
from streamspec.topics.buffer import DocumentBuffer
from streamspec.topics.matching import continue_ids
from streamspec.topics.nmf.fitting import MIN_STEPS, NmfComponents, NmfFitter
from streamspec.topics.nmf.sketch import NmfSketch
from streamspec.topics.nmf.snapshot import NmfSnapshot
from streamspec.topics.parameters import Topics, mix_moments
from streamspec.topics.selection import TrialScore
from streamspec.topics.sketch import SketchConfig
from streamspec.topics.snapshot import fields_of
from streamspec.topics.state import BaseTopicState
from streamspec.types import Floats, Integers

SAMPLE_ENTRIES = 1_200_000
MAX_COMPONENTS, MAX_COMPONENTS_WITH_GAPS = 300, 40
MISSING = (None, "nan", "absent")
MIN_RESTART_GAIN = 0.02
"""A new start must lower the loss by this share to replace the refitted current components."""


@stored("nmf_state", topics="parts", tracker="identity")
@dataclass(frozen=True)
class NmfState(BaseTopicState[NmfSketch, NmfComponents]):
    """The state of an `OnlineNMF`. Its topics are the components."""

    corpus: NmfSketch = field(default_factory=NmfSketch)
    topics: NmfComponents = field(default_factory=NmfComponents)


@dataclass(frozen=True, kw_only=True)
class NmfAlgorithm(TopicAlgorithm[NmfState, NmfSnapshot]):
    """The algorithm of `OnlineNMF`."""

    l1: float
    l2: float
    missing: str | None

    auto_k = MAX_COMPONENTS_WITH_GAPS
    noun = "components"

    @property
    def max_topics(self) -> int:
        """The most components that a user may ask for."""
        return MAX_COMPONENTS_WITH_GAPS if self.missing else MAX_COMPONENTS

    @property
    def objective(self) -> NmfObjective:
        """What a fit minimises."""
        return NmfObjective(float(self.l1), float(self.l2), self.missing)

    @property
    def sketch_config(self) -> SketchConfig:
        """What the sketch is to keep. A row with gaps needs a Gram matrix of its own."""
        return SketchConfig(
            self.k,
            int(self.max_vocabulary),
            sample_entries=self.sample_entries(SAMPLE_ENTRIES),
            record_cost=self.k**2 // 8 if self.missing else self.k,
            filter_words=self.filter_words and not self.missing,
            is_text=self.tokenizer is not None,
        )

    @property
    def monitors_shares(self) -> bool:
        """Whether surges are the monitor's to find. It sees words, and not a table's values."""
        return bool(self.half_life and self.tokenizer)

    def check_settings(self) -> None:
        """Raise an error that names the first bad setting."""
        check_choice("missing", self.missing, MISSING)
        super().check_settings()
        for name, penalty in (("l1", self.l1), ("l2", self.l2)):
            if not (isinstance(penalty, Real) and 0 <= penalty <= 1e24):
                raise ValueError(f"{name} must be a number from 0 to 1e24, not {penalty!r}")
        if self._needs_sample and not self.polish:
            raise ValueError(
                "missing, l1 and l2 need polish=True: the moments know nothing of them"
            )
        if self.missing and self.tokenizer:
            raise ValueError("a text has no gaps: give missing or tokenizer, not both")

    def initial_state(self) -> NmfState:
        """Return the state before any row."""
        return NmfState()

    def count_supported(self, state: NmfState) -> int:
        """Count the anchors that the sketch can give, or raise `Unsolvable` if there are none."""
        n_anchors = state.corpus.count_anchors(self.k)
        if not n_anchors:
            raise Unsolvable("no features have occurred together yet, more than by chance")
        return n_anchors

    def propose(
        self, state: NmfState, context: Context, rng: np.random.Generator
    ) -> Proposal[NmfState]:
        """Find components by anchors, refine them on the sample, and give them their ids."""
        corpus, old, n_supported = state.corpus, state.topics, self.count_supported(state)
        if self.size == "auto":
            return self.propose_suggested_k(state, context, rng)
        if self.would_shrink_too_soon(state, n_supported):
            raise Unsolvable("too few recent rows to replace the current components")
        device = self.choose_device(corpus.vocabulary.size * self.k)
        spectral, residuals = find_anchor_components(corpus, self.k, device)
        if self.polish and corpus.sample.rows.nnz:
            fitter = NmfFitter(corpus.sample, self.objective, context.is_provisional, device, rng)
            fit = self._refine(state, spectral.word_topic.astype(np.float64), fitter)
            components, residuals["polish"] = fit.value, fit.residual
        elif self._needs_sample:
            raise Unsolvable("too few rows")
        else:
            spectral = self.keep_quiet_topics(old.as_distributions(), spectral)
            components = _add_sums_from_moments(spectral, corpus)
        if not len(components) or not np.isfinite(components.matrix).all():
            raise Unsolvable("no component is left: the penalties are too heavy for these values")

        topics = components.as_distributions()
        tracker = continue_ids(state.tracker, old.as_distributions(), topics, self.evidence(corpus))
        peaks = dict(zip(state.tracker.ids, old.peak_shares, strict=True))
        peak_shares = np.maximum(topics.weights, [peaks.get(i, 0) for i in tracker.ids])
        new = replace(state, topics=replace(components, peak_shares=peak_shares), tracker=tracker)
        reason = corpus.rank.explain(len(components), self.k, self.noun)
        if corpus.ignored.any():
            reason += "; the function words of prose are left out"
        return Proposal(new, reason, residuals, tracker.retires_any_of(state.tracker))

    def _refine(
        self, state: NmfState, spectral: Floats, fitter: NmfFitter
    ) -> Solution[NmfComponents]:
        """Fit from the spectral start and from the current components, and keep the better."""
        corpus, old = state.corpus, state.topics
        max_by_noise = None if self.missing else corpus.max_rank_of_counts()
        k = min(fitter.estimate_rank(self.k), max_by_noise or self.k)
        start = spectral[:, :k]
        restarted = fitter.fit(start, np.zeros(start.shape[1], bool), k)
        is_frozen = old.is_quiet & bool(self.half_life)
        if not len(old) or len(old) - is_frozen.sum() > k:
            return restarted
        continued = fitter.fit(old.matrix, is_frozen, k)
        # Any place that is freed would fit some noise, which is no reason to retire its holder.
        gain = MIN_RESTART_GAIN + 2 * is_frozen.sum() / max(corpus.vocabulary.size - k, 4)
        return restarted if restarted.residual < (1 - gain) * continued.residual else continued

    def validate(self, current: NmfState, proposed: NmfState) -> tuple[Floats, Floats]:
        """Return each validation row's relative fall in the objective, and its weight.

        More components always fit a whole row better, so a smaller model is not tested.
        """
        validation, objective = current.corpus.validation, self.objective
        if not 0 < len(current.topics) <= len(proposed.topics) or not len(validation.weights):
            return np.zeros(0), np.zeros(0)
        old, new = (
            each.embed(validation, objective).losses + objective.penalties(each.matrix).sum()
            for each in (current.topics, proposed.topics)
        )
        return (old - new) / (np.abs([old, new]).mean() + 1e-300), validation.unbiased_weights

    def run_trial(self, state: NmfState, context: Context, rng: np.random.Generator) -> TrialScore:
        """Fit briefly, and score by a Gaussian likelihood, corrected for degrees of freedom."""
        corpus, validation = state.corpus, state.corpus.validation
        device = self.choose_device(corpus.vocabulary.size * self.k)
        start = find_anchor_components(corpus, self.k, device)[0].word_topic.astype(np.float64)
        fitter = NmfFitter(corpus.sample, self.objective, True, device, rng)
        components = fitter.alternate(start, np.zeros(start.shape[1], bool), MIN_STEPS).value
        loss = validation.unbiased_weights @ components.embed(validation, self.objective).losses
        freedom = max(corpus.vocabulary.size - len(components), 0.5)
        return TrialScore(len(components), -float(np.log(max(loss, 1e-300) / freedom**2)) / 2)

    def online_step(self, state: NmfState, minibatch: Reservoir) -> NmfComponents:
        """Add the minibatch to the components' sums, and refit them."""
        return state.topics.update(minibatch, self.objective, freeze_quiet=bool(self.half_life))

    def infer_mixtures(self, state: NmfState, buffer: DocumentBuffer, rows: Integers) -> Mixtures:
        """Find how these rows of a flushed buffer mix the components."""
        corpus, components = state.corpus, state.topics
        values = corpus.select(buffer, ~corpus.ignored & self.mark_kept(state), rows)
        embedded = components.embed(Reservoir(values, np.ones(len(rows))), self.objective)
        amounts = embedded.embeddings * components.matrix.sum(axis=0)
        totals = amounts.sum(axis=1)
        return Mixtures(amounts / (totals[:, None] + 1e-300), (totals > 0) * 1.0)

    def publish(self, state: NmfState, n_seen: int, reason: str) -> NmfSnapshot:
        """Return a snapshot, in which each component sums to 1 and embeddings carry the scale."""
        components, objective = state.topics.take(state.tracker.order), self.objective
        topics, scales = components.as_distributions(), components.matrix.sum(axis=0) + 1e-100
        prior = EmbeddingPrior.estimate(components.sums, components.matrix, objective)
        mean, covariance, noise = prior.rescale(scales)
        deviations = np.sqrt(np.abs(np.diag(covariance)))
        snapshot = self.build_snapshot(
            state,
            topics,
            n_seen,
            reason,
            topic_word=topics.word_topic.T,
            correlation=np.clip(covariance / np.outer(deviations, deviations), -1, 1),
            background=state.corpus.ignored,
        )
        return NmfSnapshot(
            **fields_of(snapshot),
            missing=objective.missing,
            l1=objective.l1 / scales,
            l2=objective.l2 / scales**2,
            mean=mean,
            covariance=covariance,
            noise=noise[: len(snapshot.words)],
        )

    @property
    def _needs_sample(self) -> bool:
        return bool(self.missing or self.l1 or self.l2)


def find_anchor_components(
    corpus: NmfSketch, k: int, device: Device
) -> tuple[Topics, dict[str, float]]:
    """Find up to k components from the second moment, and return them with the residuals.

    Its rows are whitened, since those of features that seldom fall to 0 are nearly parallel.
    """
    pairs, n_anchors = corpus.pairs, corpus.count_anchors(k)
    rows, total = pairs.rows(n_anchors) / pairs.values[:n_anchors], pairs.totals.sum()
    counts, residuals = split_by_anchors(
        device.put(rows), pairs.totals, corpus.extremes, SIMPLEX_STEPS
    )
    return Topics.from_heaviest(to_host(counts) / total, k, pairs.totals / total), residuals


def _add_sums_from_moments(topics: Topics, corpus: NmfSketch) -> NmfComponents:
    """Give components the sums that the moments imply, in place of those of real embeddings."""
    pairs, (totals, squares, _) = corpus.pairs, corpus.sums.T
    matrix = topics.word_topic.astype(np.float64)
    mean, covariance = mix_moments(pairs, matrix)
    second = (covariance + np.outer(mean, mean)) * pairs.totals.sum()
    first = np.maximum(np.linalg.lstsq(matrix, totals)[0], 1e-9 * totals.sum())
    gram = np.block([[second, first[:, None]], [first, corpus.documents]])
    sums = NmfSums(gram, matrix @ gram[:-1], squares, np.zeros((len(totals), 0, 0)))
    return NmfComponents(matrix, sums, np.zeros(len(mean)))
