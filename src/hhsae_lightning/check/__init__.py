"""A saved model against new rows: its figures there, and what still holds."""
