#import sys.inputs.bench: overview

= Introduction

Many workloads compare every one of $m$ queries with every one of $n$ points, and keep little of the
result. A kernel density estimate (KDE) keeps one sum for each query. A nearest-neighbour search keeps $k$
indices. Magnetic resonance fingerprinting keeps the one simulated signal that best matches each voxel.
In all of them the comparisons can be written as a matrix product, and on a GPU the fastest way to that
product is through the tensor cores, in float16 or TF32.

Those formats have 11 significant bits. A neural network is trained to tolerate that, but these workloads
are not. A squared distance is a small difference of large products, a Gaussian turns an absolute error in
it into a relative error of the density, and the order of two near neighbours can rest on the sixth
digit. So users choose between a fast answer whose error nobody has stated, and a right one that is
several times slower.

This paper argues that the choice is mostly unnecessary. _Cheap arithmetic, with a bound that says when to
trust it, gives exact answers at close to the speed of inexact ones._ By "exact" we mean that a stated
_contract_ holds on every input: the indices that float64 gives, or a log-density within a fixed
tolerance of float64's. We derive the contracts from a model of the hardware, to first order for densities, and
for a debiased density's moved samples we only test them. A worst-case bound over all inputs would be too loose to be of use. But a bound
for one query, found after the cheap pass from numbers that the pass has already produced, is tight enough
that little work needs a second one. @lead-figure shows where that leaves each of our kernels among its
peers. The price is highest for densities in many dimensions, where the product itself is the bottleneck.

#overview("lead")[
  Each panel is one problem, timed as a whole call. Lower left is better. Error is measured against
  float64, and for a density is the 99th percentile. "Attention" is torch's fused attention used as a kernel sum.
]

We contribute:

- *A density estimator with an error contract* (@kde-bound). Its bound follows the tensor cores' truncation
  from single products to whole sums. The same budget pays for skipping the pairs that cannot matter, which
  on clustered data is nearly all of them (@skipping).
- *A top-$k$ search that returns float64's indices* from one 16-bit product, for any $k$ and for distances,
  cosines and inner products (@search-bound).
- *Exact kernels for two further workloads* (@exact), a prover's column evaluations and a recommender's
  jagged tensors, which need no bound and gain by leaving out work.
- *A reproduction of four published speed-ups* (@reproduced), with an executable check for each claim, on
  a harness that stores an error beside every time. It lists every point at which a peer is faster (@losses).
