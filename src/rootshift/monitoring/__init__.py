"""Judging batches against a reference, and keeping their history."""
