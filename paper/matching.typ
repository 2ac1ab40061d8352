#import sys.inputs.bench: section

= Dictionary matching and search

MR fingerprinting gives each voxel's signal $x$ the tissue parameters of the simulated atom $a$ with
the largest score $|chevron.l a, x chevron.r| \/ (|a| |x|)$. torchsim @torchsim computes blocks of
scores and reduces each one. Its pull request 45 reports that `max` in place of `topk` cuts the time
for one best atom from 6.0 s to 1.9 s on a laptop's RTX 4060, with the same atom for every voxel.

== Method

Our contract is that the indices are those that float64 arithmetic gives. Atoms whose scores lie
within $10^(-12)$ may swap, and identical atoms come in the order of their indices.

We cut the dictionary into cells of consecutive atoms. A _screen_ scores every pair in fast
arithmetic and keeps only each cell's maximum. On a GPU it multiplies float16 halves of the unit
vectors on the tensor cores, and on a CPU it uses float32. Its error has a worst-case bound
$epsilon$ of a few parts in a million. A signal is then _settled_: the atoms of every cell whose
maximum is within $epsilon$ of the $k$-th best score are scored in float64, and ordered by an
integer key of score and index. No list of candidates has a fixed length, so near-ties cost time
and never accuracy.

The dictionaries come from an extended-phase-graph simulation of a FISP sequence of 1,000 pulses,
compressed by an SVD. They span T1 and T2; large real ones add B1, and complex ones off-resonance.
A benchmark signal is a random unit atom plus noise of 0.01 a coefficient, with a random phase if it
is complex. There is no background, which we would skip. Our
time, like torchsim's, is that of the whole `match` call, with scores, scales and parameters. "New
matcher" adds the time to build it. The other peers are given unit atoms and return only indices: torch at the best of several chunk sizes,
`torch.compile`, PyKeOps @keops, and flash-kmeans @kmeans, which needs a GPU and real data and takes
no magnitude.

#section(
  "topk_vs_max",
  [`topk` against `max`],
  [
    Time to find $k$ atoms, with each peer's as a multiple of ours. Memory leaves the outputs aside.
    On a GPU, "from the host" streams the volume from host memory and returns the results there.
  ],
  found => [
    @topk_vs_max-figure repeats the published experiment, with 1,360 atoms of rank 7 and
    #found.voxels voxels. Here `max` is #found.gain as fast as `topk`, and they choose different
    atoms for #found.unlike voxels. With `topk`, the time is #found.topk_steps. With `max` it is
    #found.max_steps.

    For one atom, #found.first. Of #found.checked voxels checked, the share whose atom is not
    float64’s is #found.wrong. At $k$ = #found.last_k, #found.last.
  ],
)

#section(
  "matching_chunks",
  [Chunk sizes],
  [Time and peak memory against chunk sizes.],
  found => [
    A block of scores grows with both chunk sizes. We store none, so the atoms' chunk size does
    nothing, and a small chunk of voxels only adds calls. For #found.work (@matching_chunks-figure),
    the fastest sizes take #found.best.
  ],
)

#section(
  "matching_scaling",
  [Atoms and rank],
  [
    Time to find the best atom, with each peer's as a multiple of ours. "Mixed" is real atoms with
    complex signals.
  ],
  found => [
    Over the dictionaries in @matching_scaling-table, the peers' times as multiples of ours are
    #found.ranges. For #found.largest_work, #found.largest. With a new matcher, which checks and packs the
    dictionary and makes any groups, our call takes #found.new as long. The largest share of wrong atoms at any
    point is #found.wrong, with #found.checked of our matches checked.
  ],
)

#section(
  "matching_precision",
  [What precision does to the maps],
  [
    Wrong atoms and their effect. A shift is the mean relative distance from float64’s map, and an
    error that from the truth.
  ],
  found => [
    The phantom in @matching_precision-figure has #found.voxels voxels of tissue whose T1 and T2 lie
    off the dictionary's grid, with a smooth phase and complex noise. At a noise of #found.noise,
    the share of them that get another atom than float64’s is #found.wrong. The mean error of T2
    against the truth, which includes the noise and the grid's steps, is #found.t2_error. Each
    arithmetic has float32 scores. For bf16, and for TF32 on a CPU, the inputs of a float32 product
    are rounded.
  ],
)

#section(
  "matching_groups",
  [Skipping groups of atoms],
  [
    Times as multiples of ours, and the share of matches that differ from our exhaustive search's.
  ],
  found => [
    We cut the dictionary into groups of 128 similar atoms, each with a centre and an angular
    radius. A voxel's nearest centre bounds the angle to its best atoms, and by the triangle
    inequality a group beyond that angle plus its radius holds none of them. The test is widened by
    the screen's error bound. Voxels are sorted by nearest centre, and a block screens only the
    groups that one of its voxels needs.

    For #found.work, our exhaustive search's time over the grouped one's, sorting included, is
    #found.gains (@matching_groups-figure). Making the groups takes #found.grouping, once. Our
    groups change #found.ours of the matches. torchsim's, which keep the groups whose mean scores
    near the best, change #found.theirs.
  ],
)

#section(
  "search_scaling",
  [Any $k$ and any metric],
  [
    Time to search a built index, with each other method's as a multiple of ours, and the time to
    build ours. The matcher takes the cosine without its sign.
  ],
  found => [
    Wide vectors, a large $k$ and single queries need another search, which also serves the Euclidean
    distance, the cosine and the inner product. Each vector is centred and split into a length and a
    unit direction, and only the direction is rounded to 16 bits. By Cauchy-Schwarz, one product of
    the directions errs by at most the lengths of what rounding took from them, which we measure, plus
    the error of the sum. That gives every pair a lower and an upper bound. Only points whose upper
    bound reaches the $k$-th largest lower bound are scored in float64.

    @search_scaling-figure compares it with blocks of float32 scores in torch, flashlib @flashlib on a
    GPU and FAISS's flat index @faiss on a CPU. The generated points are unit vectors about 1,000
    centres. The real ones are MNIST's digits, and patches of 16 by 16 pixels from four photographs
    @skimage, many of which are nearly the same. The peers' times as multiples of ours are
    #found.peers. The product alone, with no selection, takes #found.limit our time, in float16 on a GPU and
    in float32 on a CPU. The largest share of rows that differ from float64’s is #found.wrong. Building
    our index takes at most #found.build.
  ],
)
