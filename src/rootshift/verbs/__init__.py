"""The Python API. Each verb opens its inputs, calls the layers below, and writes its outputs."""
