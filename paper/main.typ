#import sys.inputs.bench: caveats, devices, facts, other-studies, studies
#import "prelude.typ": say

#let title = "Cheap arithmetic, exact answers"
#set document(title: title, date: none)
#set page(paper: "a4", margin: (x: 2.1cm, y: 2.1cm), numbering: "1")
#set text(size: 10pt)
#set par(justify: true, spacing: 0.9em, leading: 0.58em)
#set heading(numbering: "1.1")
#set math.equation(numbering: "(1)")
#show figure.caption: set text(size: 9pt)
#show figure.caption: set align(left)
#show figure.where(kind: table): set figure.caption(position: top)
#show figure.where(kind: "algorithm"): set figure.caption(position: top)

#let first = facts(studies.first())

#align(center)[
  #text(18pt, strong(title)) \
  #text(12pt)[Kernels that know when to trust low precision]

  flashkernels, measured on #devices.join(" and ") at scale "#first.scale"
]

#pad(x: 1.4cm)[
  *Abstract.* Comparing every query with every point is a matrix product, and tensor cores make those
  fast by rounding their inputs to 11 bits. The rounding changes answers: densities go wrong in the tails,
  and nearest neighbours swap. We keep the cheap arithmetic, and compute beside it a bound on its error
  for each query. The bound says which work to redo in higher precision: a few queries of a density, or a
  shortlist for each query of a search. We apply this to kernel density estimation, dictionary matching and nearest-neighbour
  search, and add exact kernels for a zero-knowledge prover's lookup stage, and for a recommender's sparse features.
  #say("On a density estimate from {kde_n} samples, ours is {kde}.")
  #say("At the dimension that suits us least, ours is {worst_dimension}.")
  #say("Our search for the best {search_k} neighbours is {search}, and gives float64’s answer to {search_right} of the queries checked.")
  Along the way we repeat four published speed-ups, and report which of their claims hold. One command
  measures and typesets every number here.
]

#caveats

#[
  #set figure(placement: auto)
  #include "introduction.typ"
  #include "methods.typ"
  #include "evaluation.typ"
  #include "discussion.typ"
]

#{
  set text(size: 9pt)
  bibliography("references.yaml", title: "References")
}

#pagebreak()
#set heading(numbering: "A.1", supplement: [Appendix])
#counter(heading).update(0)

#include "appendix/kde.typ"
#include "appendix/search.typ"
#include "appendix/exact.typ"
#other-studies
#include "appendix/claims.typ"
#include "appendix/artifact.typ"
