"""Feed an estimator from sources, and keep its state on disk."""
