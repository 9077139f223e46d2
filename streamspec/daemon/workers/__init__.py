"""Split a run's files or partitions among processes.

    source -> worker -> sketch of a shard, with its positions -> the run merges and saves
           -> worker -> single records, if it keeps up        -> the run learns them as usual

Only the run saves, and it takes a shard together with its positions. A worker that dies is
replaced by one that starts from those positions, so each record counts once.
"""
