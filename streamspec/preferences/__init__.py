"""Taste groups from votes, ranked lists and ratings."""
