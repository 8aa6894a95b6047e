"""Stage 3, tracks: a bounded summary of each series that a rule reads. They depend on the data alone."""
