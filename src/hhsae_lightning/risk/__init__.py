"""The risk score that explains itself."""
