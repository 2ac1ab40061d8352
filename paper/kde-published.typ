#import "results.typ": facts, plot, results-table

= The experiments of Flash-SD-KDE

These repeat the set-ups of @flash, whose reported figures are from an RTX A6000. Ratios can be
compared across devices, and times cannot.

== Error against a known density

#let oracle = facts("kde_oracle").phrases
The one-dimensional target has weights 0.3, 0.4 and 0.3, means −2, 0 and 2, and standard deviations
0.4, 0.7 and 0.3. The other is a standardised mixture of eight unit Gaussians in 16 dimensions, whose
means we draw with a scale of 2. The Laplace-corrected estimate multiplies each term by
$1 + d \/ 2 - u$, and can be negative. The squared error (MISE) comes from the convolutions of
Gaussians, with one central difference for Laplace. The absolute error (MIAE) and the negative mass
are integrated by importance sampling. @kde_oracle-figure gives means over #oracle.seeds seeds.
MISE is relative to that of the constant 0, whose MIAE is 1 too.

The published result is that both corrections beat KDE in one dimension, and that in 16 Laplace has
the lowest MISE and SD-KDE the lowest MIAE. #oracle.findings Fused
and unfused Laplace agree in MIAE to a relative #oracle.unfused; their MISE is one formula.

#plot("kde_oracle")[
  Error against the number of samples at Silverman's bandwidth, and against the bandwidth. Bands
  span the seeds. Only Laplace has negative mass.
]
#results-table("kde_oracle")[
  Mean errors. MISE is relative, and the factor multiplies Silverman's bandwidth.
]

== Fusing the Laplace correction

The published result is that the fused kernel is faster. Unfused, we make a second sweep for the
mean of $u$, which repeats the first one's exponentials, and flash-sd-kde finds it in torch. Here
and under utilisation we sum all pairs, even in one dimension. #facts("kde_laplace").phrases.findings

#plot("kde_laplace")[The Laplace-corrected density's time, fused and unfused.]
#results-table("kde_laplace")[Laplace's time, with the others' as multiples of our fused kernel's.]

== Utilisation

#let use = facts("kde_utilisation").phrases
The published count of operations is $(4 d + 12 + d \/ 4 + 1.5) n^2$. We compare its rate with that
of one large float32 matrix product, in TF32 on a GPU, which reaches #use.product TFLOP/s here. The
nearer limit is the exponential, of which every pair needs one: a kernel that does nothing else
finds #use.exp2 billion a second. #use.findings The published share of the score pass is 90 to 95%.

#plot("kde_utilisation")[SD-KDE's rate of work, as a share of two measured limits.]
#results-table("kde_utilisation")[Rates by the published count, and shares of the two limits.]

== The number of queries

#let queries = facts("kde_queries").phrases
The score pass does not depend on the queries, so few of them cost nearly as much as many: the
published times rise by a factor of 1.4 from 4 to 16,384 queries of 32,768 samples. For
#queries.queries queries of #queries.n samples ours are #queries.ours. The peers' times as multiples
of ours are #queries.ranges.

#plot("kde_queries")[SD-KDE's time and error against the number of queries, in 16 dimensions.]
#results-table("kde_queries")[Time against the number of queries.]

== Tiles and chunks

#let tiles = facts("kde_tiles").phrases
On a GPU a program takes a tile of queries through a chunk of the samples, a tile at a time. Our CPU
kernel has no such sizes, so on a CPU the sweep varies torch's blocks. At $n$ = #tiles.n,
#tiles.varied as a multiple of our default's runs from #tiles.range.

#plot("kde_tiles")[The score pass against tile and chunk sizes, in 16 dimensions.]
#results-table("kde_tiles")[The score pass's time as a multiple of our default's.]

== Tensor cores and streaming

#let ablation = facts("kde_ablation").phrases
The published gains are 4.9× from the tensor cores at $n$ = 32,768, and at $n$ = 65,536, 55.7× from
streaming, with 16 MB in place of 16,400 MB. At $n$ = #ablation.n, our time without tensor cores
over that with them is #ablation.tensor_cores. With a stored matrix torch's time is #ablation.stored
ours, and its peak memory #ablation.memory. Against torch's own blocks, which store little but
still pass each pair through memory, the stored matrix takes #ablation.blocks the time.

#plot("kde_ablation")[
  SD-KDE's time and peak memory in 16 dimensions. On a CPU, memory is the growth of the resident
  set.
]
#results-table("kde_ablation")[Time as a multiple of ours, and peak memory beyond the inputs.]
