"""Tables of items and labels: reading them, choosing their columns, and writing them."""
