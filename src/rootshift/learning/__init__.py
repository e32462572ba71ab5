"""Parts of fitting that every layer above shares."""
