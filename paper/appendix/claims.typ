#import sys.inputs.bench: facts, ruled
#import "../prelude.typ": claims

= Every claim and its verdict <claims>

@own-claims has the statements of this paper, and @published-claims those of the four sources.
#facts("claims").summary

A claim is _reproduced_ if the measured interval lies inside the accepted range, _not reproduced_ if it
lies outside, and _inconclusive_ if it crosses an end or the run lacks the point. A time from one round
has no interval, and must be clear of the end by a factor of 1.5, and no claim of ours is
reproduced from one. Where a claim covers several points or methods, the worst decides, unless it speaks
of a geometric mean. Only ratios, shares and errors are compared, never times. Where we time a program of our own in the place of the authors', the
figure is _not comparable_, whichever way it falls. A published ratio that fails here may still be right for its own
hardware and baselines.

#let line(name, claim) = (
  {
    [#strong(name). #claim.sentence #claim.note]
    if claim.command != none [ \ #text(size: 7pt, raw(claim.command))]
  },
  if claim.shown_in != none { ref(label(claim.shown_in + "-figure")) },
  claim.claimed,
  claim.measured,
  if claim.verdict.starts-with("not reproduced") { strong(claim.verdict) } else { claim.verdict },
).map(cell => table.cell(breakable: false, cell))

#let listed(ours, caption) = {
  let (rows, last) = ((), none)
  for (name, claim) in claims.pairs().filter(((_, x)) => x.ours == ours and not x.elsewhere) {
    if not ours and claim.source != last {
      rows.push(table.header(level: 2, table.cell(colspan: 5, fill: luma(235), strong(claim.source))))
    }
    last = claim.source
    rows += line(name, claim)
  }
  let header = ("Claim, and the command that checks it", "Shown in", "Claimed", "Measured", "Verdict")
  figure(ruled(header, rows, columns: (4fr, auto, 1fr, 1.5fr, 1.1fr), align: left), kind: table, caption: caption)
}

#show figure: set block(breakable: true)
#show figure.caption: it => block(sticky: true, it)

#listed(true)[Our own claims.] <own-claims>

#listed(false)[Published claims, by source and the hardware that they were reported on.] <published-claims>
