"""Conditions on the user's columns: rules, cohorts and sampling conditions."""
