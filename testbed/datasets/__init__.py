"""Readers of data sets that are kept as picture files, and what turns them into arrays."""
