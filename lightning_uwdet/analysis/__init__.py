"""Scores and checks computed from labels and predictions. No torch."""
