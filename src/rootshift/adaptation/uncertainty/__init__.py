"""How far a model can be trusted: its accuracy, and items unlike those it knows."""
