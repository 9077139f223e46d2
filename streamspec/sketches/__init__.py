"""Bounded summaries of a stream. Absorbing, decaying and merging each give a new one."""
