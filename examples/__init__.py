"""Experiment and training files, and schemes, which `semlink examples` copies out."""
