"""The model that every method returns: answering, saving and exporting."""
