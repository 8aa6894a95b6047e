"""One reader per format. Each is fed a file piece by piece, so the same code reads and follows it."""
