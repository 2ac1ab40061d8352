#import sys.inputs.bench: devices, facts, notes, overview, plot, ruled, studies
#import "prelude.typ": checked, claims, say, say-claim

= Evaluation

#let device = devices.join(" and ")
#let used = studies.map(study => facts(study).versions).join()

A time is the median wall time of the whole public call, with its sorting, packing and checks. A search is timed
on a built index. All methods of a problem run in one process, in shuffled rounds, and a ratio is the median of
the rounds' ratios. Error bars are 95% intervals, and we call two methods level if the interval of their ratio
holds 1. This run is on #device, with torch #used.torch#if "triton" in used and not device.ends-with(regex("threads?")) [ and Triton #used.triton].

Peers are called as installed packages, at the best of several tile or block sizes. For KDE they are
flash-sd-kde @flash, PyKeOps @keops, FlashSinkhorn @sinkhorn, scikit-learn, KDEpy, blocked float32 products in
torch, and torch's fused attention @attention, since a kernel sum is a softmax's denominator. For search and
matching they are torch, PyKeOps, torchsim @torchsim, flash-kmeans @kmeans, flashlib @flashlib and FAISS @faiss.
A run has those that suit its device. The appendices give every set-up and every measurement.
A name in brackets is that of a claim in @claims, which has the command that checks it.

== What does the contract cost in density estimation?

The published benchmark is SD-KDE of two round clusters (@kde_runtime-figure).
#say("With {kde_n} samples in {kde_d} dimensions, ours is {kde}.") #checked("kde-speed", "kde-cpu")
#say("At the 99th percentile, that peer errs by {kde_peer_error} in the log-density, and we by {kde_error}.")
#say("With {kde_accurate_n} samples, where the most peers ran, and against the fastest that is as accurate as our contract, ours is {kde_accurate}.")
#checked("kde-accurate-peers")

The reason that accuracy can be cheap here is that the product is not the bottleneck. In 16 dimensions every
method needs one exponential for each pair, and a GPU's tensor cores have time to spare beside it. Our two
extra products fill that time. A CPU has no such spare unit, and there the gain is from keeping each pair in
registers, where a blocked product passes it through memory.

#plot("kde_runtime")

The same reasoning says where our lead should be least (@kde_map-figure and @kde_dimension-figure). As $d$ grows the
products come to dominate, and on a GPU we make three where an inexact peer makes one.
#say("At our worst over the dimensions, {worst_estimator} at d = {worst_d}, ours is {worst_dimension}.") #checked("kde-many-dimensions")
In small calls, checking and packing the input is much of the time.
#say("With {kde_small_n} samples, SD-KDE is {kde_small}.")

#plot("kde_map")

== Does it hold on data that is wide and clustered?

@kde_real_data-figure takes a photograph's pixels and patches @skimage, the world's cities @geonames, and generated
towns, heavy tails and embeddings.
#say("On the median workload we visit {visited} of the pairs.")
#say("There, summing all of them with the same kernels takes {skipping} as long.")
#say-claim("kde-skipping", "On pixels, patches and clusters, it takes {figure} as long in the geometric mean.")
#say("On the data where scikit-learn’s tree does best, our estimator is {tree}, with both in float64 and the fit included.")
#say-claim("kde-sklearn", "For the Gaussian density of the cities, it is {figure} as fast.")
The gain follows the data's width in bandwidths, since a Gaussian term stops mattering about seven bandwidths
beyond a query's nearest sample. What remains is the sort, and tiles that straddle two clusters.
#say("No query that we checked used more than {real_contract} of its tolerance.")

#plot("kde_real_data")

== What does an exact search cost?

One 16-bit product of all pairs, with no selection at all, is a natural limit for a search that compares
everything (@search_scaling-figure). On a CPU we time BLAS's float32 product in its place, which our 16-bit
screen can beat.
#say("For the best {search_k} of {search_n} points, we take {search_product} as long as that product.") #checked("search-product")
#say("Ours is then {search}, which gets {search_wrong} of the queries wrong.")
Our torch baseline is a float32 product followed by `topk`. #checked("search-speed", "search-exact")
The second product and the float64 scores are cheap because a shortlist holds little more than $k$ points. It
is longer among near-duplicates, whose scores differ by less than @screen.
#say("On image patches, many of which are flat, we take {patches_product} as long as the product.")

#plot("search_scaling")

Matching has the same shape, with a finer screen (@topk_vs_max-figure).
#say("For {voxels} voxels, and with the dictionary’s preparation included, ours is {match}.") #checked("match-speed", "match-exact")
Scoring in float64 grows with the length of an entry, which an inexact peer does not pay for.
#say("At a length of {long_rank}, and again with the preparation, ours is {long}, which picks another entry than float64 for {long_wrong} of the voxels.")
#checked("match-long-signals")

== How close are the kernels to the hardware?

For each kernel we time a program that does only its main part: the exponentials, the one product, or a
plain read of the trace. @limits-figure gives that time as a share of ours. The gap to 100% is what an ideal
kernel could still gain. A CPU's search can pass 100%, since its product is narrower than the float32 one that we time. The jagged tensors have no such limit, since their time is
Python's.

#overview("limits")[Each kernel's share of its limit, with both measured on the same device.]

== Where is a peer faster? <losses>

A program goes through every point of every study, and lists those at which a peer is faster, or gives an answer
where we give none (@losses-table). #facts("losses").phrases.finding A new matcher's or trace's preparation counts,
wherever we timed it. The errors show which of these peers are inexact.

#let (header, ..rows) = facts("losses").table
#figure(
  ruled(header, rows.flatten(), columns: (auto, auto, 1fr, 5.5em, 5em, auto, auto), align: left) + notes("losses"),
  kind: table,
  caption: [
    Each study's losses, and the worst of them. #facts("losses").summary
    The run's `tables/losses.points.md` lists every one.
  ],
) <losses-table>

== Which published results reproduce? <reproduced>

We turned each figure in the four sources into a check with a tolerance, and compare only ratios, shares and
errors, since the hardware differs. @published-table has the main ones, and @claims all of them. Where we had to
write the authors' method ourselves, we call the figure _not comparable_, whichever way it falls.

#let main-claims = (
  "sd-kde-over-sklearn", "sd-kde-over-keops", "sd-kde-mise-1d", "max-over-topk", "product-share",
  "dot-over-folding", "skipping-offsets",
)
#let shown = main-claims.filter(name => name in claims).map(name => claims.at(name)).filter(x => not x.elsewhere)
#figure(
  ruled(
    ("Source", "Claim", "Test", "Measured", "Verdict"),
    shown.map(x => (x.source.split(regex("[,(]")).first(), x.sentence, x.claimed, x.measured, x.verdict)).flatten(),
    columns: (0.9fr, 2.9fr, 1.1fr, 1.4fr, 1.1fr), align: left,
  ),
  caption: [The main published claims about this kind of device. #facts("claims").published_summary],
) <published-table>

*`max` in place of `topk`.* torchsim found that one best match is much cheaper by `max`.
#say("Here max is {published_topk}.")
@topk_vs_max-figure shows where the time goes. With either reduction, torch must write the scores,
take their magnitudes and read them again. A fused kernel stores none.

#plot("topk_vs_max")

*`to_dict` without offsets.* TorchRec lets a caller skip each key's offsets (@to_dict_offsets-figure).
#say("For {keys} keys, creating the dictionary that way is {published_offsets}.")
The saving is only a delay if the model goes on to read them.
#say("When every key is read, it is {published_offsets_read}.")
#say("With the reading of every key, our container is {jagged}.") #checked("jagged-speed")
A model gains more from not splitting the batch at all (@embedding_bags-figure).
#say("With {bag_keys} keys, pooling them in one launch is {bags}, and {bags_joined}.")
#say-claim("bags-speed", "Over three shapes, it is {figure} as fast as the faster of the two, in the geometric mean.")
#say("A whole training step of a small model, with fewer keys, is {bags_training}, and {bags_training_joined}.")

#plot("to_dict_offsets")

*Dot products in place of folding.* SP1 replaced repeated folding of the columns by dot products
(@gkr_eval-figure). Folding writes a half-size table in the extension field at each step, where a dot product reads
the trace once.
#say("On the {layout}-like trace, and between our versions of the two, the per-table dot products are {published_gkr}.")
#say("Our own kernel is {gkr_again} on a trace that it has seen before.")
A prover evaluates each trace once, and our call on a new one also checks every cell and lists the work.
#say("It is then {gkr_new}, and with the check inside the evaluation, {gkr_on_use}.") #checked("gkr-speed", "gkr-exact")
The change concerns one step of the stage (@gkr_logup-figure).
#say("We prove {logup_fractions} fractions in {logup_time}, which is {logup}.") #checked("logup-speed")
#say("The columns take {columns_share} of that, and would take {folding_share} by folding.")

#plot("gkr_eval")
