#import sys.inputs.bench: section

= The experiments of Flash-SD-KDE

These repeat the set-ups of @flash, whose reported figures are from an RTX A6000. Ratios can be
compared across devices, and times cannot.

#section(
  "kde_oracle",
  [Error against a known density],
  [Mean errors. MISE is relative, and the factor multiplies Silverman's bandwidth.],
  found => [
    The one-dimensional target has weights 0.3, 0.4 and 0.3, means −2, 0 and 2, and standard
    deviations 0.4, 0.7 and 0.3. The other is a standardised mixture of eight unit Gaussians in 16
    dimensions, whose means we draw with a scale of 2. The Laplace-corrected estimate multiplies
    each term by $1 + d \/ 2 - u$, and can be negative. The squared error (MISE) comes from the
    convolutions of Gaussians, with one central difference for Laplace. The absolute error (MIAE)
    and the negative mass are integrated by importance sampling. @kde_oracle-figure gives means over
    #found.seeds seeds. MISE is relative to that of the constant 0, whose MIAE is 1 too.

    The published result is that both corrections beat KDE in one dimension, and that in 16 Laplace
    has the lowest MISE and SD-KDE the lowest MIAE. #found.findings Fused and unfused Laplace agree
    in MIAE to a relative #found.unfused\; their MISE is one formula.
  ],
)

#section(
  "kde_laplace",
  [Fusing the Laplace correction],
  [Laplace's time, with the others' as multiples of our fused kernel's.],
  found => [
    The published result is that the fused kernel is faster. Unfused, we make a second sweep for the
    mean of $u$, which repeats the first one's exponentials, and flash-sd-kde finds it in torch.
    Here and under utilisation we sum all pairs, even in one dimension. #found.findings
  ],
)

#section(
  "kde_utilisation",
  [Utilisation],
  [Rates by the published count, and shares of the two limits.],
  found => [
    The published count of operations is $(4 d + 12 + d \/ 4 + 1.5) n^2$. We compare its rate with
    that of one large float32 matrix product, in TF32 on a GPU, which reaches #found.product TFLOP/s
    here. The other limit is the exponential, of which every pair needs one: a kernel that does
    nothing else finds #found.exp2 billion a second. #found.findings The published share of the
    score pass is 90 to 95%.
  ],
)

#section(
  "kde_queries",
  [The number of queries],
  [Time against the number of queries.],
  found => [
    The score pass does not depend on the queries, so few of them cost nearly as much as many: the
    published times rise by a factor of 1.4 from 4 to 16,384 queries of 32,768 samples. For
    #found.queries queries of #found.n samples ours are #found.ours. The peers' times as multiples
    of ours are #found.ranges.
  ],
)

#section(
  "kde_tiles",
  [Tiles and chunks],
  [The score pass's time as a multiple of our default's.],
  found => [
    On a GPU a program takes a tile of queries through a chunk of the samples, a tile at a time. Our
    CPU kernel has no such sizes, so on a CPU the sweep varies torch's blocks. At $n$ = #found.n,
    #found.varied as a multiple of our default's runs from #found.range.
  ],
)

#section(
  "kde_ablation",
  [Tensor cores and streaming],
  [Time as a multiple of ours, and peak memory beyond the inputs.],
  found => [
    The published gains are 4.9× from the tensor cores at $n$ = 32,768, and at $n$ = 65,536, 55.7×
    from streaming, with 16 MB in place of 16,400 MB. At $n$ = #found.n, our time without tensor
    cores over that with them is #found.tensor_cores. With a stored matrix torch's time is
    #found.stored ours, and its peak memory #found.memory. Against torch's own blocks, which store
    little but still pass each pair through memory, the stored matrix takes #found.blocks the time.
  ],
)
