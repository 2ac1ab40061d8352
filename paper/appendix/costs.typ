#import sys.inputs.bench: overview, section, tabulated

= Where the time goes

== The second pass

A cause is removed by leaving its stages out of every plan, so the planner takes the next best. A density's bound is that of the
call's first stage, where that is a cheap sweep, for all the queries that it keeps. Their errors are from our own float64,
and those of the 32 tightest from direct sums. A search's is that of its first screen, and is held
against each of 64 queries' products with every point.

#[
  #show table.cell: set text(size: 6.5pt)
  #tabulated("second_pass")[What each stage leaves, and each cause's worth, for @second_pass-figure. Each stage's visits count, so those of all stages can pass 100% of the pairs.]
]

== How close are the kernels to the hardware?

For each kernel we time a program that does only its main part: the exponentials, one product, or a plain read or copy.
@limits-figure gives that time as a share of ours. The gap to 100% is what an ideal kernel could still gain.
`to_dict` has no such limit,
since its time is Python's.

#overview("limits")[Both are measured on the same device. Over 100%, our screen has fewer bits than the product, or our rows stay in a cache.]

#section("everyday", [Everyday calls], [Time and error of everyday calls.], _ => [
  The other studies have the large problems that the kernels were made for. This one makes each public call at a small and a
  middling size, beside the fastest thing that a user would otherwise use. PyKeOps visits every pair here, so on towns, pixels
  and graphs our lead is larger than it is over the block-sparse programs of @peers.
])
