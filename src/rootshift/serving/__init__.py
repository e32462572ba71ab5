"""The local web server behind `label` and `serve`."""
