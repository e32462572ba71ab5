"""Pages, figures and tables: views of results that are plain data."""
