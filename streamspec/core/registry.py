"""The estimators that the rest of the program knows, by import path."""

from pkgutil import resolve_name

ESTIMATORS = (
    "streamspec.topics.anchor:AnchorTopics",
    "streamspec.topics.tensor:TensorTopics",
    "streamspec.topics.sparse:SparseTopics",
    "streamspec.topics.network:NetworkTopics",
    "streamspec.topics.nmf.estimator:OnlineNMF",
    "streamspec.topics.persistent.estimator:PersistentTopics",
    "streamspec.preferences.rankings:MixedRankings",
    "streamspec.preferences.ratings:RatingRanker",
    "streamspec.experts.estimator:SpectralExperts",
)


def import_estimators() -> None:
    """Import every estimator, which makes its classes known to the reader of files."""
    for path in ESTIMATORS:
        resolve_name(path)
