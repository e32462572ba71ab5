"""Decoding images, and bringing their values to one scale."""
