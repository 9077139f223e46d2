"""Regimes: the linear laws that a stream of (x, y) mixes."""
