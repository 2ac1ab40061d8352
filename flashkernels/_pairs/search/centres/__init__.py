"""Each group's centre, and the angles around it.

A back end's `measure` returns the fields of `Groups`. It is given each group's *places*: rows of
the sketch, where those from n on stand for no point.

Any centre keeps the bounds sound, and a central one keeps them tight. The candidates are TILE
evenly spaced members. Their *ends* are the first and the last along each axis of the sketch, and
the centre is the candidate whose farthest end is nearest. The angles come from the points
themselves, not from the sketch.
"""
