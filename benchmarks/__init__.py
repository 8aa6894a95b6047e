"""Measurements of speed and size. docs/performance.md has the method and the figures."""
