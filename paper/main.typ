#import "results.typ": facts, studies

#set document(title: "flashkernels", date: none)
#set page(paper: "a4", margin: (x: 2.1cm, y: 2.2cm), numbering: "1")
#set text(size: 10.5pt)
#set par(justify: true)
#set heading(numbering: "1.1")
#show figure.caption: set text(size: 9.5pt)
#show figure.where(kind: table): set figure.caption(position: top)

#let runtime = facts("kde_runtime")
#let shards = facts("gkr_eval").phrases
#let keyed = facts("to_dict_offsets").phrases
#let matching = facts("topk_vs_max").phrases

#align(center)[
  #text(17pt)[*flashkernels: fast kernels with stated error bounds*]

  Measured on #runtime.device, at scale "#runtime.scale"
]

#pad(x: 1.4cm)[
  *Abstract.* Tensor cores make comparisons of all pairs fast, but a plain reduced-precision product
  gives wrong answers: densities fail in the tails, and the best match changes. We give kernels for
  GPUs and CPUs that store no matrix of pairs, and keep a stated contract by using fast arithmetic
  only where its error bound allows. For score-debiased kernel density estimation (SD-KDE) of
  #runtime.phrases.largest_n samples in #runtime.phrases.d dimensions, #runtime.phrases.largest. Our
  dictionary matching picks the atoms that float64 picks. For #matching.voxels voxels,
  #matching.first. Our exact evaluation of a prover's trace covers #shards.largest, which is
  #shards.largest_read the time to read them. Our keyed jagged tensors compute only what is
  read: to split a batch and read every key, TorchRec's time over ours is #keyed.all. One command measures and typesets every number, figure and table here.
]

#if runtime.scale == "smoke" [
  *This run only shows that the workflow works. Its problems are too small to support a claim.*
]

#let stale = studies.filter(study => facts(study).stale)
#if stale.len() > 0 [
  *The code or its settings have changed since these studies were measured:*
  #stale.map(raw).join(", ").
]

= Measurement

A time is the median synchronised wall time of the whole public call, preparation included, after a
warm-up. All methods at a point run in one process, in shuffled rounds, and a GPU's L2 cache is
flushed before each sample. A short call follows an untimed one of the same method, so that it does
not pay for what ran before. A ratio is the median over rounds of a peer's time divided by ours.
Error bars and ranges in brackets are 95% bootstrap intervals; a call too slow to repeat has none.
Each output is compared with a float64 or an exact computation, and its error is stored beside its time.

Peers are called as installed packages. Where one has tile or block sizes, the fastest of several is
kept. A peer is marked "skipped" where its smaller points predict that a call would overrun the
budget. The packages were
#studies.map(study => facts(study).versions).join().pairs().filter(((_, version)) => version != none).map(pair => pair.join(" ")).join(", ", last: " and ").

#include "kde.typ"
#include "kde-published.typ"
#include "matching.typ"
#include "gkr.typ"
#include "jagged.typ"

#bibliography("references.yaml", title: "References")
