#import "results.typ": about, facts, other-studies, studies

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
    Our exact evaluation of a prover's trace covers #found.largest, which is #found.largest_read the
    time to read them.
  ])
  Our keyed jagged tensors make only the views that are read.
  #about("to_dict_offsets", found => [
    To split a batch and read every key, TorchRec's time over ours is #found.all.
  ])
  One command measures and typesets every number here, and checks each claim.
]

#if first.scale == "smoke" [
  *This run only shows that the workflow works. Its problems are too small to support a claim.*
]

#let listed(names) = names.map(raw).join(", ")
#let stale = studies.filter(study => facts(study).stale)
#if stale.len() > 0 [*The code has changed since these studies were measured:* #listed(stale).]

#context {
  let lacking = query(<section>).map(mark => mark.value).filter(study => study not in studies)
  if lacking.len() > 0 [*This run has no measurement of these studies:* #listed(lacking).]
}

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
Ranges in brackets are 95% intervals: a bootstrap's, or Student's under six rounds. Error bars are a
bootstrap's, which for so few samples is their range. A call too slow to repeat has neither.
Each output is compared with a float64 or an exact computation, and its error is stored beside its time.

Peers are called as installed packages. Where one has tile or block sizes, the fastest of several is
kept, which for a call of many seconds is the choice at the size before. torch.compile gets one size,
since each compiles anew. A peer is marked "skipped" where its smaller points predict that a call
would overrun the budget.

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
