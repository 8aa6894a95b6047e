"""Stage 4, tests: the few measures that all rules share. docs/rules.md explains each in plain words."""
