"""The one tree of points, for sums and for search.

Points are sorted so that each aligned run of them lies close together. A *tile* is one such run,
and a *family* is FAN_OUT tiles. `boxes.py` puts a box around each of both. The back ends, `gpu.py`
and `cpu.py`, sort the points, and find the tiles of samples that are near each tile of queries.
`search/trees.py` boxes the same order in more levels, for a walk that takes one query at a time.
"""
