"""Learn hidden structure from endless streams, in one pass and bounded memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamspec.errors import BadFile, BadRecord, BadSource

if TYPE_CHECKING:
    from streamspec.daemon.api import learn
    from streamspec.evaluation.api import evaluate
    from streamspec.models.choosing import Suggestion
    from streamspec.models.events import Event
    from streamspec.models.experts.estimator import SpectralExperts
    from streamspec.models.experts.snapshot import ExpertSnapshot
    from streamspec.models.history import History
    from streamspec.models.loading import load
    from streamspec.models.progress import Refresh
    from streamspec.models.rankings.mixed import MixedRankings
    from streamspec.models.rankings.published import RankingSnapshot, RatingSnapshot
    from streamspec.models.rankings.ranker import RatingRanker
    from streamspec.models.topics.anchor import AnchorTopics
    from streamspec.models.topics.network import NetworkTopics
    from streamspec.models.topics.nmf.estimator import OnlineNMF
    from streamspec.models.topics.persistent.estimator import PersistentTopics
    from streamspec.models.topics.snapshot import TopicSnapshot
    from streamspec.models.topics.sparse import SparseTopics
    from streamspec.models.topics.tensor import TensorTopics
    from streamspec.report.api import write_report
    from streamspec.runner.background import in_background
    from streamspec.text.tokenizer import Tokenizer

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
    "AnchorTopics": "models.topics.anchor",
    "Event": "models.events",
    "ExpertSnapshot": "models.experts.snapshot",
    "History": "models.history",
    "MixedRankings": "models.rankings.mixed",
    "NetworkTopics": "models.topics.network",
    "OnlineNMF": "models.topics.nmf.estimator",
    "PersistentTopics": "models.topics.persistent.estimator",
    "RankingSnapshot": "models.rankings.published",
    "RatingRanker": "models.rankings.ranker",
    "RatingSnapshot": "models.rankings.published",
    "Refresh": "models.progress",
    "SparseTopics": "models.topics.sparse",
    "SpectralExperts": "models.experts.estimator",
    "TensorTopics": "models.topics.tensor",
    "Suggestion": "models.choosing",
    "Tokenizer": "text.tokenizer",
    "TopicSnapshot": "models.topics.snapshot",
    "evaluate": "evaluation.api",
    "in_background": "runner.background",
    "learn": "daemon.api",
    "load": "models.loading",
    "write_report": "report.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamspec' has no attribute {name!r}")
    return getattr(import_module(f"streamspec.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
