"""Learn hidden structure from endless streams, in one pass and bounded memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # "as" tells a type checker that the name is exported
    from streamspec.core.engine import Refresh as Refresh
    from streamspec.core.events import Event as Event
    from streamspec.core.history import History as History
    from streamspec.core.loading import load as load
    from streamspec.core.suggestion import Suggestion as Suggestion
    from streamspec.daemon.run import learn as learn
    from streamspec.errors import BadFile as BadFile
    from streamspec.errors import BadRecord as BadRecord
    from streamspec.errors import BadSource as BadSource
    from streamspec.evaluation.api import evaluate as evaluate
    from streamspec.experts.estimator import SpectralExperts as SpectralExperts
    from streamspec.experts.snapshot import ExpertSnapshot as ExpertSnapshot
    from streamspec.pipeline.rollback import CheckpointInfo as CheckpointInfo
    from streamspec.pipeline.rollback import Rollback as Rollback
    from streamspec.pipeline.rollback import list_checkpoints as list_checkpoints
    from streamspec.pipeline.rollback import roll_back as roll_back
    from streamspec.pipeline.threads import in_background as in_background
    from streamspec.preferences.leaderboard import Disagreement as Disagreement
    from streamspec.preferences.leaderboard import Standing as Standing
    from streamspec.preferences.movement import ScoreHistory as ScoreHistory
    from streamspec.preferences.rankings import MixedRankings as MixedRankings
    from streamspec.preferences.ratings import RatingRanker as RatingRanker
    from streamspec.preferences.snapshot import RankingSnapshot as RankingSnapshot
    from streamspec.preferences.snapshot import RatingSnapshot as RatingSnapshot
    from streamspec.report.api import write_report as write_report
    from streamspec.text.tokenizer import Tokenizer as Tokenizer
    from streamspec.topics.anchor import AnchorTopics as AnchorTopics
    from streamspec.topics.curation.choices import Curation as Curation
    from streamspec.topics.embedding.estimator import EmbeddingTopics as EmbeddingTopics
    from streamspec.topics.embedding.snapshot import EmbeddingSnapshot as EmbeddingSnapshot
    from streamspec.topics.network import NetworkTopics as NetworkTopics
    from streamspec.topics.nmf.estimator import OnlineNMF as OnlineNMF
    from streamspec.topics.persistent.estimator import PersistentTopics as PersistentTopics
    from streamspec.topics.snapshot import TopicSnapshot as TopicSnapshot
    from streamspec.topics.sparse import SparseTopics as SparseTopics
    from streamspec.topics.tensor import TensorTopics as TensorTopics

# Each is imported on first use, so that `streamspec --help` does not wait for numba and SciPy.
_MODULES = {
    "AnchorTopics": "topics.anchor",
    "BadFile": "errors",
    "BadRecord": "errors",
    "BadSource": "errors",
    "CheckpointInfo": "pipeline.rollback",
    "Curation": "topics.curation.choices",
    "Disagreement": "preferences.leaderboard",
    "EmbeddingSnapshot": "topics.embedding.snapshot",
    "EmbeddingTopics": "topics.embedding.estimator",
    "Event": "core.events",
    "ExpertSnapshot": "experts.snapshot",
    "History": "core.history",
    "MixedRankings": "preferences.rankings",
    "NetworkTopics": "topics.network",
    "OnlineNMF": "topics.nmf.estimator",
    "PersistentTopics": "topics.persistent.estimator",
    "RankingSnapshot": "preferences.snapshot",
    "RatingRanker": "preferences.ratings",
    "RatingSnapshot": "preferences.snapshot",
    "Refresh": "core.engine",
    "Rollback": "pipeline.rollback",
    "ScoreHistory": "preferences.movement",
    "SparseTopics": "topics.sparse",
    "SpectralExperts": "experts.estimator",
    "Standing": "preferences.leaderboard",
    "Suggestion": "core.suggestion",
    "TensorTopics": "topics.tensor",
    "Tokenizer": "text.tokenizer",
    "TopicSnapshot": "topics.snapshot",
    "evaluate": "evaluation.api",
    "in_background": "pipeline.threads",
    "learn": "daemon.run",
    "list_checkpoints": "pipeline.rollback",
    "load": "core.loading",
    "roll_back": "pipeline.rollback",
    "write_report": "report.api",
}

if not TYPE_CHECKING:  # or a type checker would accept any name, and export none
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'streamspec' has no attribute {name!r}")
        return getattr(import_module(f"streamspec.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
