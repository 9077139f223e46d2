"""Feed an estimator from sources, keep its state on disk, and pass on what it learns.

Start with `consume`, the record loop. It gives each record to `ingest`, and leaves saving and
exporting to `checkpointer`. All threads and wall clocks belong here, and never to an estimator.
"""
