"""Scores of a model on records that it has not learnt."""
