#import sys.inputs.bench: about, caveats, facts, other-studies, studies

#set document(title: "flashkernels", date: none)
#set page(paper: "a4", margin: (x: 2.1cm, y: 2.2cm), numbering: "1")
#set text(size: 10.5pt)
#set par(justify: true)
#set heading(numbering: "1.1")
#show figure.caption: set text(size: 9.5pt)
#show figure.caption: set block(sticky: true)
#show figure.where(kind: table): set figure.caption(position: top)
#show "TFLOP/s": box

#let first = facts(studies.first())

#align(center)[
  #text(17pt)[*flashkernels: fast kernels with stated error bounds*]

  Measured on #first.device, at scale "#first.scale"
]

#pad(x: 1.4cm)[
  *Abstract.* Tensor cores make comparisons of all pairs fast, but a plain reduced-precision product
  gives wrong answers: densities fail in the tails, and the best match changes. We give kernels for
  GPUs and CPUs that store no matrix of pairs, and keep a stated contract by using fast arithmetic
  only where its error bound allows.
  #about("kde_runtime", found => [
    For score-debiased kernel density estimation (SD-KDE) of #found.largest_n samples in #found.d
    dimensions, #found.lead.
  ])
  Our dictionary matching picks the atoms that float64 picks.
  #about("topk_vs_max", found => [For #found.voxels voxels, #found.lead.])
  #about("gkr_eval", found => [
    Our exact evaluation of a prover's new trace covers #found.largest, which is #found.largest_read the
    time to read them.
  ])
  Our keyed jagged tensors make only the views that are read.
  #about("to_dict_offsets", found => [
    To split a batch and read every key, TorchRec's time over ours is #found.all.
  ])
  One command measures and typesets every number here, and checks each claim.
]

#caveats

= Introduction

Four published speed-ups share one idea: do not compute or store what the answer does not need.
Flash-SD-KDE @flash streams the pairs of a density estimate through the tensor cores. torchsim
@torchsim finds one best atom with `max` in place of `topk`. SP1 @sp1 evaluates a prover's columns by
dot products in place of repeated folding. TorchRec @torchrec skips offsets that nobody reads.

We ask two things of each. Does the published result hold on other hardware, against baselines that
are tuned with equal care? And how far does the idea go if the answer must stay right? For the second
we give each family a contract, which is a bound on the error against float64 or equality with an
exact definition, and a kernel that keeps it. Each family's section gives the method, then the results,
losses included. @claims gives a verdict on every claim, the published ones and ours.

= Measurement

A time is the median synchronised wall time of the whole public call, preparation included, after a
warm-up. All methods at a point run in one process, in shuffled rounds, and a GPU's L2 cache is
flushed before each sample. A short call follows an untimed one of the same method, so that it does
not pay for what ran before. A ratio is the median over rounds of a peer's time divided by ours.
Ranges in brackets and error bars are the median's 95% interval, from the ranks of the rounds or,
under six, from Student's $t$. A call too slow to repeat has none. No short sample counts before the
device has worked for an eighth of a second.
Each output is compared with a float64 or an exact computation, and its error is stored beside its time.

Peers are called as installed packages. Where one has tile or block sizes, the fastest of several is
kept, which for a call of many seconds is the choice at the size before. torch.compile gets one size,
since each compiles anew. A peer is marked "skipped" where its smaller points predict that a call
would overrun the budget, and one that is ten times behind gets at most six samples.

#let used = studies.map(study => facts(study).versions).join()
This run used torch #used.torch#if "triton" in used and not first.device.ends-with(regex("threads?")) [ and Triton #used.triton].
Versions can change a ratio, and `constraints.txt` may pin other ones for a new run.

#include "kde.typ"
#include "kde-published.typ"
#include "matching.typ"
#include "gkr.typ"
#include "jagged.typ"
#other-studies
#include "claims.typ"
#include "limits.typ"

#bibliography("references.yaml", title: "References")

#include "artifact.typ"
