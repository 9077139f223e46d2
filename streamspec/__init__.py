"""Learn hidden structure from endless streams, in one pass and bounded memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamspec.errors import BadFile, BadRecord, BadSource

if TYPE_CHECKING:
    from streamspec.core.engine import Refresh
    from streamspec.core.events import Event
    from streamspec.core.history import History
    from streamspec.core.loading import load
    from streamspec.core.suggestion import Suggestion
    from streamspec.daemon.api import learn
    from streamspec.evaluation.api import evaluate
    from streamspec.experts.estimator import SpectralExperts
    from streamspec.experts.snapshot import ExpertSnapshot
    from streamspec.pipeline.worker import in_background
    from streamspec.preferences.rankings import MixedRankings
    from streamspec.preferences.ratings import RatingRanker
    from streamspec.preferences.snapshot import RankingSnapshot, RatingSnapshot
    from streamspec.report.api import write_report
    from streamspec.text.tokenizer import Tokenizer
    from streamspec.topics.anchor import AnchorTopics
    from streamspec.topics.network import NetworkTopics
    from streamspec.topics.nmf.estimator import OnlineNMF
    from streamspec.topics.persistent.estimator import PersistentTopics
    from streamspec.topics.snapshot import TopicSnapshot
    from streamspec.topics.sparse import SparseTopics
    from streamspec.topics.tensor import TensorTopics

__all__ = [
    "AnchorTopics",
    "BadFile",
    "BadRecord",
    "BadSource",
    "Event",
    "ExpertSnapshot",
    "History",
    "MixedRankings",
    "NetworkTopics",
    "OnlineNMF",
    "PersistentTopics",
    "RankingSnapshot",
    "RatingRanker",
    "RatingSnapshot",
    "Refresh",
    "SparseTopics",
    "SpectralExperts",
    "Suggestion",
    "TensorTopics",
    "Tokenizer",
    "TopicSnapshot",
    "evaluate",
    "in_background",
    "learn",
    "load",
    "write_report",
]

# Imported on first use, so that `streamspec --help` does not wait for numba and SciPy.
_HOMES = {
    "AnchorTopics": "topics.anchor",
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
    "SparseTopics": "topics.sparse",
    "SpectralExperts": "experts.estimator",
    "TensorTopics": "topics.tensor",
    "Suggestion": "core.suggestion",
    "Tokenizer": "text.tokenizer",
    "TopicSnapshot": "topics.snapshot",
    "evaluate": "evaluation.api",
    "in_background": "pipeline.worker",
    "learn": "daemon.api",
    "load": "core.loading",
    "write_report": "report.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamspec' has no attribute {name!r}")
    return getattr(import_module(f"streamspec.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
