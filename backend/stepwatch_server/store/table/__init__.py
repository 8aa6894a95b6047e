"""The runs table: an index of each run's metrics and config, and the queries that sort and filter by it."""
