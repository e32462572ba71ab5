"""Methods that fit a model to a labelled source and an unlabelled target."""
