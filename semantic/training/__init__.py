"""Training of encoders, coders, heads and classifiers."""
