"""Probes, metrics and intervals: arrays in, numbers out."""
