"""The `none` and `refine` methods, which fit a classifier to frozen features."""
