"""Estimators. The families are independent of each other and share one life cycle."""
