"""One module per group of routes under /api/v1, each with a `router`."""
