"""Rolling back a job that runs under `stepwatch run --recover`. docs/recovery.md describes it.

`decisions` answers a critical incident with a roll-back, once for the whole `job`, or gives up. Each node's
wrapper checks in for its orders (`ingest.check_ins`), and `ingest.trials` sees whether the new attempt gets
past the failure. Until then `paging` holds the page back. `stories` adds up what it all cost.
"""
