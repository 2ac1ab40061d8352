"""What the families that work on pairs of points share."""
