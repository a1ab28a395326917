"""The report of a run: figures, a page and a terminal table."""
