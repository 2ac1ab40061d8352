#import sys.inputs.bench: plot
#import "prelude.typ": checked, say

= When does exactness matter?

*It matters little where noise dominates.* A wrong match in fingerprinting is nearly always the right one's
neighbour in the dictionary, and a scan's own noise moves it farther than that (@matching_precision-figure).
#say("TF32 picks another entry than float64 for {tf32_wrong} of the voxels of a simulated head.")
#say("Yet its error in the tissue’s relaxation time T2 is {tf32_t2}, and float64’s is {exact_t2}.")
The bulk of a density estimate is similar.
#say("In {oracle_d} dimensions, the estimate itself differs from the true density by {statistical} of its mass.")
A user who wants only such a map, or such a bulk, loses little to an inexact kernel.

#plot("matching_precision")

*It matters where the answer is in the tails, or is an identity.* Outlier detection and likelihoods read a
density where it is smallest, and data is seldom centred for a kernel's convenience (@kde_accuracy-figure).
#say("On shifted data and far queries, the worst peer’s 99th-percentile error is {hard_peer}, and ours is at most {hard_ours}.")
#checked("kde-error")
Ground truth for an approximate index, a search for duplicates and a regression test all ask for the very same
indices. A proof is simply invalid with one wrong bit.

Above all, a user seldom knows in advance which of these cases they are in. An inexact kernel gives no sign when
it has left the range in which it is good. A contract removes that question, and the evaluation above gives its
price.

= Limits

*The proofs rest on a model.* @cores is not a specification. Our tests run the kernels on an emulation of it, with
inputs made to lose the most, and compare it with an H100 bit for bit. @query is first order. The limit for SD-KDE's
moved samples is an estimate that we test on hostile inputs, and not a worst case.

*One family of GPUs.* The kernels were tuned and run on Hopper, and only compiled for Ampere, Ada and Blackwell.
Consumer GPUs are far slower at float64, which would raise the cost of every second pass. Data can be spread over
several GPUs, but we have not measured how that scales. The CPU kernels
were tuned on an AMD processor, and their lead over torch depends on how well its BLAS suits the machine. Our
intervals cover the noise between rounds, and not that between machines.

*Quadratic work.* A search compares every pair, so an approximate index will be faster where some error is
acceptable. KDE is quadratic too where most pairs matter and no grid applies.

*Baselines and data.* The torch baselines, the torch prover and both of SP1's methods are our own code. TorchRec runs without
fbgemm's GPU kernels. The dictionaries, the traces and nearly all jagged batches are simulated.

= Related work

*Filters.* Computing cheaply, and refining only when an error bound leaves the answer in doubt, is how robust
geometric predicates are made fast @shewchuk. Our kernels are such a filter for whole reductions, on hardware
whose rounding had first to be modelled @cores-paper. Ootomo and Yokota @ootomo recover float32's accuracy from
tensor cores with split operands, and by adding outside them. We use both ideas. A general product must be
accurate in every entry, whereas we need only a sum or an order, and so can bound the answer itself.

*Kernel sums.* KeOps @keops and FlashAttention @attention showed how to reduce over all pairs without storing them,
and Flash-SD-KDE @flash moved SD-KDE to the tensor cores. Dual-tree methods @dual-tree skip or approximate pairs of
boxes under an error bound. Ours differs in stopping at tiles large enough for a tensor core, and in drawing
rounding and skipping from one budget.

*Search.* FAISS @faiss made exhaustive and compressed search fast on GPUs. RaBitQ @rabitq quantises vectors with
an error bound, and uses it to choose what to rescore. Its bound is probabilistic and its codes far shorter, where
ours is a worst case, so that the result is exact. In fingerprinting, group matching @groups discards groups of
entries by a representative, and accepts a small error. Our groups carry a radius, and change no match.

= Conclusion

Low precision leaves little of the work in doubt, and it is cheap to find out which part. A bound that is computed for each
query, from what the fast pass already knows, lets a kernel use the tensor cores and still state its error. The
same bounds say which pairs need no arithmetic at all. The approach costs most where the product itself is the
bottleneck and nothing can be skipped, and least where it is most needed: in large problems, whose users cannot
afford to check the answer any other way.
