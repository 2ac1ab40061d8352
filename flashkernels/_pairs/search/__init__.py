"""Exact top-k search, which dictionary matching and the neighbour index share."""
