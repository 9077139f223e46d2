"""Bounded summaries of a stream. Each is immutable: absorbing, decaying and merging give a new one."""
