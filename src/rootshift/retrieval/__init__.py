"""Indexes, and measures of how well they rank."""
