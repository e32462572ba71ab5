"""Changes to the target's images that help the user's classifier, and the evidence for them."""
