"""Training by gradient descent: one loop, its sources of batches and its loss terms."""
