"""Samples, histograms and console lines."""
