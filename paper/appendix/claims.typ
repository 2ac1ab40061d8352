#import sys.inputs.bench: claims-table, facts

= Every claim and its verdict <claims>

#let claims = facts("claims")
@claims-table checks each published claim, and each headline of ours, against this run.
#claims.summary

A claim is _reproduced_ if the measured interval lies inside the accepted range, _not reproduced_ if it
lies outside, and _inconclusive_ if it crosses an end or the run lacks the point. A time from one round
has no interval, and must be clear of the end by a factor of 1.5, and no claim of ours is
reproduced from one. Where a claim covers several points
or methods, the worst decides. Only ratios, shares and errors are compared, never times, and a GPU's
claims are not tested on a CPU. Where we time a program of our own in the place of the authors', the
figure is _not comparable_, whichever way it falls. A published ratio that fails here may still be right for its own
hardware and baselines.

#claims-table[Claims by source. A published one has the hardware that it was reported on.]
