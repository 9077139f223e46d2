"""From a decoded row to what a model takes: fields, numbers and dates.

A `Source` yields a `Record` at a time. A task's `Fields` find in it the arguments of `learn_one`,
or a question for a snapshot.
"""
