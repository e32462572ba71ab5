"""Measurements of rootshift beside its peers and its papers."""
