"""Networks that turn items into features, and the machinery that runs them."""
