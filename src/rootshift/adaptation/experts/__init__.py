"""The default method: `refine` on the backbone, joined by other experts where that fails."""
