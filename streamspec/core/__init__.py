"""The life cycle that every estimator shares.

An `Estimator` is a facade for river. Its `Learner` buffers records and follows the `Schedule`.
The `Engine` flushes buffers and refreshes the model, by the steps of a family's `Algorithm`.
"""
