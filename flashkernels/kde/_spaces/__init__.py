"""Where the points lie, if not on the open plane: in a box, with periods, or on the sphere."""
