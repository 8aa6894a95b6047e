"""`stepwatch run`: any program as a watched run. POSIX only."""
