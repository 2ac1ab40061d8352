// What the paper's parts share.

#import sys.inputs.bench: facts

// Single measured figures and comparisons, from plots/overviews/_findings.py.
#let found = facts("lead").phrases

// A sentence with {names} of findings in it. It is left out if the run lacks one of them.
#let say(sentence) = {
  let name = regex("\{(\w+)\}")
  if sentence.matches(name).all(match => match.captures.first() in found) {
    sentence.replace(name, match => found.at(match.captures.first()))
  }
}

// The claims of conf/claims.yaml by name, each with this run's figure and verdict.
#let claims = facts("claims").claims

// The names of the claims that check a statement, unless they are about another kind of device.
#let checked(..names) = {
  let here = names.pos().filter(name => name in claims and not claims.at(name).elsewhere)
  if here.len() > 0 {
    link(<claims>, text(size: 7.5pt, fill: luma(90), hyphenate: false)[\[#here.map(box).join(", ")\]])
  }
}

// A sentence with a claim's {figure} in it. It is left out if the run has no such figure.
#let say-claim(name, sentence) = if name in claims and claims.at(name).is_measured [
  #sentence.replace("{figure}", claims.at(name).figure) #checked(name)
]

// Numbered lines, each with its depth of indentation.
#let algorithm(caption, ..lines) = figure(
  kind: "algorithm",
  supplement: [Algorithm],
  placement: none,
  caption: caption,
  block(width: 100%, stroke: (y: 0.6pt), inset: (y: 5pt), {
    set align(left)
    set text(size: 9pt)
    set par(justify: false)
    let rows = lines.pos().enumerate().map(((index, (depth, line))) => (
      text(fill: gray, str(index + 1)),
      pad(left: 1.2em * depth, line),
    ))
    grid(columns: (1.4em, 1fr), row-gutter: 0.5em, ..rows.flatten())
  }),
)
