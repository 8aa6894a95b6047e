"""Recordings of the reference trainers, and their replay: what `stepwatch serve --demo` shows.

`python -m stepwatch.demo` replays them, without torch. `python -m stepwatch.demo.record` makes them again.
"""
