"""Classifiers that tell the two collections apart, and maps of where they look."""
