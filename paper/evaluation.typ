#import sys.inputs.bench: facts, notes, plot, ruled
#import "prelude.typ": checked, claims, on-gpu, say, say-claim, say-of, say-published

= Against the peers <peers>

// Each installed peer that the run measured, by the start of its methods' names.
#let installed = (
  "flash-sd-kde": <flash>, "PyKeOps": <keops>, "FlashSinkhorn": <sinkhorn>, "scikit-learn": none, "KDEpy": none,
  "torchsim": <torchsim>, "flash-kmeans": <kmeans>, "flashlib": <flashlib>, "FAISS": <faiss>, "cKDTree": none,
  "pykdtree": none, "TorchRec": <torchrec>, "fbgemm": none,
).pairs().filter(((name, _)) => {
  let measured = say("{measured_peers}")
  measured != none and measured.split("; ").any(method => method.starts-with(name))
}).map(((name, source)) => if source == none { name } else [#name #cite(source)])

Each comparison is with the fastest peer that was measured at that point, whatever its error, and at the best of several tile or block sizes.
#if installed.len() > 0 [The installed packages that this run measured include #installed.join(", ", last: " and ").]
*A peer that we call ours is a program that we wrote*: all those in torch, the calls to torch's fused attention @attention, the tiling for
block-sparse PyKeOps, and SP1's two methods. Our preparation counts alike in wins and losses: every sort and tree, the building of a matcher, and the checks of a
new trace. Only the search in many dimensions is timed on a built index, as are the peers that have one. The appendices give every set-up and every time.

== What does the contract cost in density estimation?

The published benchmark is SD-KDE of two round clusters (@kde_runtime-figure).
#say("With {kde_n} samples in {kde_d} dimensions, flashkernels is {kde}. At the 99th percentile, that peer errs by {kde_peer_error} in the log-density, and we by {kde_error}.")
#checked("kde-speed", "kde-cpu")
#say("With {kde_accurate_n} samples, where the most peers ran, and against the fastest that is as accurate as our contract, flashkernels is {kde_accurate}.")
#checked("kde-accurate-peers")
#if on-gpu [
  In 16 dimensions each pair's exponential takes much of the time, and the tensor cores can work beside it. As $d$ grows the products come to
  dominate, and we make three where an inexact peer makes one
] else [
  A CPU has no tensor cores. We keep each pair in registers, where a blocked product passes it through memory, but as $d$ grows our
  differences take two operations for each axis where a product takes one
] (@kde_map-figure and @kde_dimension-figure).
#say("At our worst over the dimensions, {worst_estimator} at d = {worst_d}, flashkernels is {worst_dimension}.")
#checked("kde-many-dimensions")
#say("Planning costs time too: where no pair is skipped, the default takes up to {plan_overhead} as long as our exhaustive sum.")
In small calls, checking and packing the input is much of the time.
#say("With {kde_small_n} samples, our SD-KDE is {kde_small}.")

#plot("kde_runtime")

Users' data is often wide and clustered. We take a photograph's pixels and patches @skimage, the world's cities @geonames, and generated
towns, heavy tails and embeddings (@kde_real_data-figure). The gain follows the data's width in bandwidths, since a Gaussian term stops mattering about seven bandwidths
beyond a query's nearest sample.
#say-of("kde_real_data", "Here {finding}")
#say("On the median workload we visit {visited} of the pairs.")
#say-claim("kde-skipping", "On pixels, patches and clusters, summing all of them takes {figure} as long, in the geometric mean.")
A fair peer skips pairs too, so in few dimensions we give PyKeOps its block-sparse mode.
#say("On {towns_n} points in towns, flashkernels is {towns}, and errs by {towns_error} where that errs by {towns_peer_error}.")
#checked("kde-towns")
#say-claim("kde-cities", "On the cities, flashkernels is {figure} as fast as our block-sparse PyKeOps program.")
#say-claim("kde-estimator", "In float64, its estimator is {figure} as fast as that float32 program.")
#say("On the data where scikit-learn's tree does best, our estimator is {tree}, with both in float64 and the fit included.")
#say-claim("kde-sklearn", "For the Gaussian density of the cities, it is {figure} as fast.")
#say("On these workloads, no query that we checked used more than {real_contract} of its tolerance.")

#plot("kde_map")

== What does an exact search cost?

A good peer in torch also makes two passes: one product, in float16 on a GPU, and then float32 scores for the best $2 k + 8$ points. It has no bound, and so no
guarantee (@search_scaling-figure).
#say("For {search_m} queries and the best {search_k} of {search_n} generated points in {search_d} dimensions, flashkernels is {search}, which gets {search_wrong} of the queries wrong.")
#checked("search-speed", "search-exact")
#say("Our index took {search_build} to build.")
#say("Against the usual float32 product followed by topk, flashkernels is {search_float32}.")
A natural limit is one #if on-gpu [float16] else [float32] product of all pairs, with no selection at all, though a screen of fewer bits can beat it.
#say("We take {search_product} as long as that product.") #checked("search-product")
#say("Many image patches are flat, and so nearly tie. On those, flashkernels is {search_patches}, which gets {patches_wrong} of the queries wrong.")
#say("On MNIST's digits it is {search_mnist}.")
#say("With the fewest queries, it is at worst {search_few}.")
#say("For the neighbours of each of {tree_search_n} uniform points in {tree_search_d} dimensions, with the tree's build included, flashkernels is {tree_search}.")
#checked("search-cloud", "search-cloud-cpu")

#plot("search_scaling")

Matching has the same shape, with a finer screen (@topk_vs_max-figure).
#say("For {voxels} voxels, flashkernels is {match}, which picks another entry than float64 for {match_wrong} of them.") #checked("match-speed", "match-exact")
#say("A matcher that is already built is {match_built}.")
Preparation must be repaid over many voxels. It grows with the dictionary, and scoring in float64 with the length of an entry (@matching_scaling-figure).
#say("With {few_voxels} voxels, a new matcher is {match_few}, and at that study's worst point it is {match_worst}.")
#say("With {many_atoms_n} entries, a new matcher is {many_atoms}, and a built one is {many_atoms_built}.")
#say("At a length of {long_rank}, a new one is {long}, which differs from float64 for {long_wrong} of the voxels.")
#checked("match-long-signals")

== Where is a peer faster? <losses>

A program goes through every point of every study, and lists those at which a peer is faster, or gives an answer
where we give none. #facts("losses").phrases.finding @losses-table has each study's worst, with both errors.
The study `everyday`
times the small calls of a user's script, where our checks and launches weigh most (@everyday-figure).
@limits-figure sets each kernel against its main part alone, such as the exponentials or a plain read of the trace. A kernel with fewer bits, or whose rows stay in a cache, can beat that part.
#facts("limits").phrases.at("finding", default: none)
@own-claims judges this paper's own statements. #facts("claims").own_summary

#let (header, ..rows) = facts("losses").table
// A point without the settings that are usual, and with its workload's name alone.
#let brief(point) = (
  point
    .replace(regex(", (metric = euclidean|by = k|estimate = gaussian|queries = others|source = generated|skew = 0\\.0\\b)"), "")
    .replace(regex("\\b(samples|vectors|kind|task|estimator|operation) = |flashkernels, "), "")
    .replace("_", " ")
)
#let rows = rows.map(((study, lost, point, ..others)) => (
  study, ref(label(study + "-figure"), supplement: none), lost, brief(point), ..others,
))
#figure(
  {
    show table.cell: set text(size: 7pt)
    ruled(
      (header.first(), "Fig.", ..header.slice(1)), rows.flatten(),
      columns: (auto, auto, 4.6em, 1fr, 10.5em, 4.6em, auto, auto), align: left, inset: (x: 3pt, y: 2.2pt),
    )
    notes("losses")
  },
  kind: table,
  caption: [Each study's losses, and the worst of them. The run's `tables/losses.points.md` lists every one.],
) <losses-table>

= Which published results reproduce? <reproduced>

We turned each figure in the four sources into a check with a tolerance, and compare only ratios, shares and errors, since the hardware differs.
Where we had to write the authors' method or baseline ourselves, we call the figure _not comparable_, whichever way it falls. @published-claims has every verdict.
#facts("claims").published_summary
#for claim in claims.values().filter(claim => not claim.ours and claim.verdict.starts-with("not reproduced")) [
  We do not reproduce "#claim.sentence.trim(".", at: end)": we find #claim.figure, against #claim.claimed.
]

*Flash-SD-KDE* @flash reports SD-KDE of 32,768 points as 9.04 times as fast as PyKeOps, and 14.3 times as fast as `torch.compile`. The authors have since
noted that their timing of the latter includes recompiling @flash-rerun. They give about 25.6 ms in place of the published 34.3, which makes it 10.7 times.
#say-published("sd-kde-over-keops", "Here their package is {figure} as fast as PyKeOps.")
#say-published("sd-kde-over-compile", "It is {figure} as fast as our compiled torch program.")

*`max` in place of `topk`.* torchsim @torchsim found that one best match is 3.16 times as fast by `max`.
#say("Here max is {published_topk}.")
@topk_vs_max-figure shows where the time goes. With either reduction, torch must write the scores,
take their magnitudes and read them again. A fused kernel stores none.

#plot("topk_vs_max")

*`to_dict` without offsets.* TorchRec lets a caller skip each key's offsets (@to_dict_offsets-figure).
#say("For {keys} keys, creating the dictionary that way is {published_offsets}.")
The saving is only a delay if the model goes on to read them.
#say("When every key is read, it is {published_offsets_read}.")
#say("With the reading of every key, our container is {jagged}.") #checked("jagged-speed")
A model can gain more from not splitting the batch at all (@embedding_bags-figure). That needs no new kernel if its tables can be joined into one tensor,
for one call of torch's `embedding_bag`.
#say("With {bag_keys} keys, our pooling is {bags_torchrec}, and against the fastest peer it is {bags}.")
#say-claim("bags-speed", "Over three shapes, it is {figure} as fast as the faster of TorchRec and that call, in the geometric mean.")
#say("With our fused optimiser, a step of the tables alone is {bags_step} under SGD, and {bags_adagrad} under Adagrad.")
#say("A whole training step of a small DLRM is {bags_training}.") #checked("bags-training")

#plot("to_dict_offsets")

*Dot products in place of folding.* SP1 reported evaluating the columns five times as fast, after replacing repeated folding with dot products
(@gkr_eval-figure). Folding writes a half-size table in the extension field at each step, where a dot product reads
the trace once.
#say("On a trace shaped like SP1's {layout} shard, and between our versions of the two, the per-table dot products are {published_gkr}.")
#say("Our kernel is {gkr_again} on a trace that it has seen before.")
A prover evaluates each trace once, and our call on a new one also checks every cell and lists the work.
#say("It is then {gkr_new}. With the check inside the evaluation, it is {gkr_on_use}.") #checked("gkr-speed", "gkr-exact")
The change concerns one step of the stage (@gkr_logup-figure).
#say("We prove {logup_fractions} fractions in {logup_time}, which is {logup}. That prover has our algorithm, so the difference is in the kernels alone.") #checked("logup-speed")
#say("In a proof that waits for the device after each part, which slows a GPU, the columns take {columns_share} of the time, and would take {folding_share} by folding.")

#plot("gkr_eval")
