"""The kinds of the rare event: finding them, describing them, confirming them and correcting them."""
