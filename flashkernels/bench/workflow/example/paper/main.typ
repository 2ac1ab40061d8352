#import sys.inputs.bench: caveats, claims-table, facts, other-studies, section, studies

#set document(title: "My kernel", date: none)
#set page(paper: "a4", numbering: "1")
#set heading(numbering: "1.1")

#align(center)[
  #text(17pt)[*My kernel*]

  Measured on #facts(studies.first()).device
]

#caveats

= Results

// `found` holds the phrases of plots/studies/distances.py, so no number is typed here.
#section("distances", [Squared distances], [Time, and its ratio to the kernel's.], found => [
  At $n$ = #found.n, #found.standing (@distances-figure).
])

#other-studies

= Claims

#facts("claims").summary

#claims-table[Each claim, and its verdict on this run.]
