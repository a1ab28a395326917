"""Radios, and the link over them."""
