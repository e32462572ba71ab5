"""Retraining the user's own network for the target."""
