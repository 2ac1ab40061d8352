#import "results.typ": facts, ruled

= Do the claims hold? <claims>

#let claims = facts("claims")
@claims-table checks each published claim, and each headline of ours, against this run.
#claims.summary

A claim is _reproduced_ if the measured interval lies inside the accepted range, _not reproduced_ if it
lies outside, and _inconclusive_ if it crosses an end or the run lacks the point. A time from one round
has no interval, and must be clear of the end by a factor of 1.5. Where a claim covers several points
or methods, the worst decides. Only ratios, shares and errors are compared, never times, and a GPU's
claims are not tested on a CPU. A published ratio that fails here may still be right for its own
hardware and baselines.

#let rows = {
  let last = none
  for (source, ..cells) in claims.table.slice(1) {
    if source != last {
      (table.header(level: 2, table.cell(colspan: 4, fill: luma(235), strong(source))),)
    }
    last = source
    let verdict = cells.pop()
    (..cells, if verdict.starts-with("not reproduced") { strong(verdict) } else { verdict }).map(
      cell => table.cell(breakable: false, cell),
    )
  }
}

#[
  #show figure: set block(breakable: true)
  #figure(
    ruled(
      ("Claim", "Reported", "Measured", "Verdict"),
      rows,
      columns: (2.5fr, 1.05fr, 1.4fr, 1.35fr),
      align: left,
    ),
    caption: [Claims by source, with the hardware that they were reported on.],
  ) <claims-table>
]
