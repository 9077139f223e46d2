"""Feed an estimator from sources, keep its state on disk, and pass on what it learns."""
