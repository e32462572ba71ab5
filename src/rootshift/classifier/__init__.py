"""The user's own classifier: opening it, checking how it is to be used, and running it."""
