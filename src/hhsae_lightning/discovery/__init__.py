"""Profiles, modules, evidence and maps."""
