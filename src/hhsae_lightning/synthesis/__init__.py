"""Steered synthesis, baseline generators and their benchmark."""
