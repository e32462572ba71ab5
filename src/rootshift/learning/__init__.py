"""Parts of fitting that every layer above shares."""

TINY = 1e-12  # Keeps a division or a logarithm finite.
