"""Segmentation on a frozen encoder, whose spatial latent is sent through the link."""

VOID = 255
"""In a mask: a pixel with no class, which is neither trained on nor scored."""
