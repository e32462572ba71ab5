"""Running networks over collections: batches, threads, Ray and the feature cache."""
