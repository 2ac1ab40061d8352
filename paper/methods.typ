#import "diagrams.typ"
#import "prelude.typ": algorithm

= Methods

Our bounded kernels compute with the cheapest arithmetic, bound its error, and pass what is left in doubt to a more
precise arithmetic: whole queries in a density (@tiers), and a few points for each query in a search. The
last arithmetic is float64, so an unlucky input costs time and never accuracy. No step stores a matrix of
pairs. The GPU kernels are in Triton, and the CPU's in Numba, where the cheapest arithmetic is float32.

#[#diagrams.tiers <tiers>]

== What a tensor core loses <cores>

A bound needs a model of the hardware, which NVIDIA does not give. We use that of Khattak and Mikaitis
@cores-paper. One instruction forms 16 exact products of float16 numbers, aligns them and its float32 accumulator
to the largest exponent, cuts each off at 25 fraction bits on an H100, adds them, and cuts the sum off to
float32. Each of the 16 smaller terms loses under $2^(-25)$ of the largest, and the sum under $2^(-23)$ of
itself. So the instruction errs by at most
$ gamma sum_j |t_j|, quad gamma = 16 dot 2^(-25) + 2^(-23) = 5 dot 2^(-23), $ <step>
where the $t_j$ are its terms. An A100 has twice that $gamma$. Nothing is rounded to nearest, so the errors
can all have one sign. We therefore start each short product from zero, and add the products outside the
tensor cores.

== Density estimation <kde-bound>

With a bandwidth $h$ and $u_i = |q - x_i|^2 \/ (2 h^2)$, the density at $q$ is proportional to $S = sum_i w_i e^(-u_i)$, for
weights that sum to 1. Score-debiased KDE (SD-KDE) @flash first moves each sample along the gradient of
$log S$, which takes a second pass over all pairs. Our contract is that $log S$ errs by at most
$10^(-3) + 10^(-5) u_min$, where $u_min$ is the query's smallest $u$. At a stricter setting the constants are
$10^(-9)$ and $10^(-12)$.

*One pair.* Measure lengths in bandwidths from a centre, and write each coordinate as the sum of two float16
_halves_, which hold it to $2^(-23)$ of its size. Three products of halves give $q dot x$, and the norms
are taken off in float32. Let $R = |q|$, $r = |q - x|$ and
$M = (|q|^2 + |x|^2) \/ 2$. The product of the two low halves, which we leave out, is at most $2^(-22) M$. By
@step the high halves lose $gamma M$ for each 16 axes, up to 64, after which the sum starts again. Rounding the points changes $r$ by
at most $delta = 2^(-22) R$ and a few roundoffs of $r$. With the float32 additions that follow, and leaving aside
subnormal numbers, in 16 dimensions
$ |Delta u| <= 9 dot 2^(-23) M + delta r + delta^2 \/ 2 + 10 dot 2^(-24) u. $ <pair>
The first term is the price of expanding the square. Direct differences in float32 lack it, and so reach much
farther from the centre. The term in $delta^2$ is all that remains where rounding merges two points.

*One query.* By Jensen's inequality, $log S$ errs by at most the mean of $|Delta u_i|$ under the shares
$pi_i = w_i e^(-u_i) \/ S$: the true ones if the sum came out too small, and the computed ones if too large. We never
see the single $u_i$, but
$ sum_i pi_i u_i = -log S - sum_i pi_i log(pi_i \/ w_i) <= -log S =: D, $ <depth>
since the last sum is a Kullback–Leibler divergence. So the _depth_ $D$
bounds the mean $u$, and $sqrt(2 D)$ bounds the mean $r$. With $|x| <= R + r$, the mean of @pair is at most
$ B(D) = 9 dot 2^(-23) (R^2 + R sqrt(2 D) + D) + delta sqrt(2 D) + delta^2 \/ 2 + 10 dot 2^(-24) D. $ <query>
The pass gives only a computed depth $hat(D)$, which carries the error that we want to bound. Under either set of shares, though,
the mean $overline(u)$ obeys $overline(u) <= hat(D) + B(overline(u))$, and $B$ is concave. So if $B(hat(D) + a) <= a$, then $log S$ errs
by at most $a$. That is a few operations for each query. We take for $a$ 60% of the tolerance, which leaves
room for the other errors, and put $hat(D) + log w_min$ for $u_min$, since $S >= w_min e^(-u_min)$.
A typical one passes out to about 23 bandwidths from the centre.

== Skipping pairs <skipping>

Real data is often hundreds of bandwidths wide. That defeats @query, but it also means that most terms are
negligible, and one structure serves both ends. We sort the points into _tiles_ by repeated cuts, and put a
box around each (@ruling-out). Let $g$ be the gap between the boxes of a tile of queries and a tile of
samples, and $L <= S$ a lower bound on each query's sum. We skip the samples if
$ n w_max e^(-g^2 \/ 2) <= epsilon L. $ <skip>
Each skipped sample then adds at most $epsilon S \/ n$, so all of them add at most $epsilon S$, and
$epsilon$ joins the error budget. It is $10^(-5)$, or $10^(-11)$ at the stricter setting. If the queries are the samples, $L$ is a query's own term.
Otherwise it is the sum over one sample of each tile, which is the same problem on fewer points. A query far
from the data thus visits only its near side. Each tile of queries is also its own centre, so $R$ in @query is
the size of a tile and not that of the data.

#algorithm(
  [The sum $S$ for every query.],
  (0, [Sort the samples and the queries into tiles, and find a lower bound $L$ for each query.]),
  (0, [*for* each tile $Q$ of queries:]),
  (1, [List the tiles of samples that fail @skip, walking down a tree of boxes.]),
  (1, [*for* each arithmetic, from float16 products to float64 differences:]),
  (2, [Sum the listed tiles about the centre of $Q$.]),
  (2, [*if* @query, or its like for that arithmetic, is within the contract for all of $Q$: keep the sums, and *break*.]),
) <kde-algorithm>

@kde-algorithm is one of four schedules, among which a look at a few points chooses. Narrow data sums all
pairs about one centre. Dense data in up to three dimensions goes through a grid, in linear time. In hundreds
of dimensions boxes separate little, but a few terms may be all of a sum, and the search below finds them.

#[#diagrams.ruling-out <ruling-out>]

== Search and matching <search-bound>

A search needs only the order of the scores, so it can start from still cheaper arithmetic. We take a centre off
where that changes no ranking: off both sides for distances, which include the cosine once its vectors are scaled
to length 1. We then split each vector into a length and a unit direction, and round only the direction, once,
to 16 bits. From here on $q$ and $x$ are the directions. Let
$hat(q)$ and $hat(x)$ be the rounded directions, and $rho_q = |q - hat(q)|$ and $rho_x = |x - hat(x)|$ what
rounding took from them. We measure both while packing. By Cauchy–Schwarz and @step,
$ |q dot x - "fl"(hat(q) dot hat(x))| <= rho_q + (1 + rho_q) rho_x + ceil(d \/ 16) gamma |hat(q)| |hat(x)|. $ <screen>
The distance, the cosine and the inner product are each monotone in $q dot x$ once the lengths are known, so
every pair gets a lower and an upper bound on its score. If $k$ points have lower bounds of some _floor_ or
more, no point whose upper bound is under that floor is among the best $k$ (@ruling-out). The others are the
query's _shortlist_ (@search-algorithm). It has no fixed length, so near-ties make it longer and never wrong.
A _cell_ is a tile of 128 points, or a part of one where $k$ is large. With under $k$ cells there is no floor.

#algorithm(
  [Float64's best $k$ points for a query.],
  (0, [Multiply the rounded directions. Keep only the largest lower bound in each cell of points.]),
  (0, [Let the floor be the $k$-th largest of those.]),
  (0, [*for* each tile in which an upper bound could reach the floor:]),
  (1, [Multiply it again, and add the points that do reach the floor to the shortlist.]),
  (0, [Score the shortlist in float64, and return its best $k$, with ties in the order of their indices.]),
) <search-algorithm>

Fingerprinting dictionaries need a finer screen, because neighbouring entries, or _atoms_, score about $10^(-4)$ apart,
which is less than @screen. There we multiply halves, as for KDE, and the same floor rules out all but a few
entries. Large dictionaries are also cut into groups of similar entries. Angles obey the triangle inequality,
so a group's centre and radius bound all of its scores, and most groups need no product at all.

== Proofs and sparse features <exact>

*Column evaluation.* A zero-knowledge prover records a computation in tables, its _trace_. SP1's prover @sp1 ends
its GKR stage, a chain of sum-checks, by evaluating each column $v$ at a point $z$. The value is
$sum_i v_i "eq"_i (z)$ over a 31-bit prime field, where $"eq"$ holds the weights of multilinear interpolation. Cheap arithmetic is exact here: we read the cells as
bytes, and multiply them on the int8 tensor cores by signed digits of the table $"eq"$. The integer sums cannot
overflow, so no cell is reduced modulo the prime. The table is an outer product of two small ones, and only
those are stored.

*The whole stage.* The stage proves that a trace's lookups balance, by adding a fraction for each lookup in a binary
tree, and checking each layer with a sum-check. We keep the layers jagged, since padding drops out of every
sum. One launch folds a layer by a challenge and sums the next round's polynomial, from which we
take out the linear factor of $"eq"$, so that two sums suffice. The last rounds of each layer run on the host.

*Jagged tensors.* A recommender receives hundreds of sparse features in one container, and TorchRec's
@torchrec `to_dict` splits it by key on every step. The cost is Python's, for up to four views a key. Our
entries make a view only when it is read, and the offsets of all keys take one launch. Most models only go on to sum
each key's embeddings. That needs no split: given each table's address, one launch pools every key. The backward pass
sorts the ids and adds each row's terms in a fixed order, so its bits do not change between runs.
