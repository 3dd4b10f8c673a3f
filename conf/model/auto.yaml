# Sizes follow from the table. The values are ModelSettings' defaults.
