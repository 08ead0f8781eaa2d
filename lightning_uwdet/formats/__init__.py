"""Readers and writers of label and result files. No torch."""
