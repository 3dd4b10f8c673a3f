"""From a file to typed columns: formats, numerals, dates and labels. It knows no model."""
