"""Plots and pages drawn from plain result records. No torch."""
