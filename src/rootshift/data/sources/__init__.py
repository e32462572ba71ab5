"""Listing the items of folders, archives, array files and Python objects."""
