"""Boxes and masks: reading their formats, and cutting each object out as an item."""
