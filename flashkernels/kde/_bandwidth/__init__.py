"""A bandwidth: its forms, and the rules that choose one from the data."""
