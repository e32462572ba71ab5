"""A few target labels: which to ask for, how a model learns from them, and what they measure."""
