"""Stepwatch's trainer side."""
