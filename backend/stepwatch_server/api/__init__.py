"""The HTTP surface: thin routes over ingest, alerts and the store."""
