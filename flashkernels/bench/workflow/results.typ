// Access to the run that is being typeset. A paper imports it from `sys.inputs.bench`, and so
// needs no measured number in its source.

#let run = sys.inputs.run
#let studies = sys.inputs.studies.split(",")

#let facts(name) = json(run + "/tables/" + name + ".json")

// What `words` makes of a study's phrases, if the run has the study.
#let about(study, words) = if study in studies { words(facts(study).phrases) }

#let ruled(header, rows, ..style) = {
  set text(size: 8pt, hyphenate: false)
  set par(justify: false)
  table(
    stroke: none,
    inset: (x: 4pt, y: 3pt),
    ..style,
    table.header(table.hline(stroke: 0.8pt), ..header.map(strong), table.hline(stroke: 0.4pt)),
    ..rows,
    table.hline(stroke: 0.8pt),
  )
}

// Under a table: the key to its marks, and how its times were taken.
#let notes(name) = {
  let lines = ("key", "conditions").map(kind => facts(name).at(kind, default: ())).flatten()
  if lines.len() > 0 { block(above: 4pt, text(size: 7pt, lines.join("; "))) }
}

#let results-table(study, caption) = {
  let (header, ..rows) = facts(study).table
  let (wide, is-crowded) = (header.len() > 9, header.len() > 12)
  let body = ruled(
    header.map(name => if wide { name.replace(" ", "\n", count: 1) } else { name }),
    // A wide table has each ratio on a line of its own.
    rows.flatten().map(cell => if wide { cell.replace(" (", "\n(") } else { cell }),
    columns: header.len(),
    ..if is-crowded { (inset: (x: 2.5pt, y: 3pt)) },
    align: (x, _) => horizon + if x == 0 { left } else { right },
  )
  show figure: set block(breakable: rows.len() > 14)
  show figure.caption: it => block(sticky: true, it)
  show table.cell: set text(size: if is-crowded { 6pt } else { 7pt }) if wide
  [#figure(body + notes(study), kind: table, caption: caption) #label(study + "-table")]
}

// A run's studies may have been measured on several.
#let devices = studies.map(study => facts(study).device).dedup()

// A caption that opens with the figure's finding, if it has one.
#let stating(name, caption) = {
  let finding = facts(name).phrases.at("finding", default: none)
  if finding == none { caption } else [#strong(finding) #caption]
  if name in studies and devices.len() > 1 [ On #facts(name).device.]
}

// A study that the run lacks keeps its figure's number.
#let plot(study) = {
  let caption = json(bytes(sys.inputs.captions)).at(study, default: study)
  let shown = if study in studies {
    figure(image(run + "/figures/" + study + ".pdf", width: 100%), caption: stating(study, caption))
  } else {
    figure(none, caption: [This run has no measurement of #raw(study).], kind: image, placement: none)
  }
  [#shown #label(study + "-figure")]
}

// The figure of plots/overviews/NAME.py.
#let overview(name, caption) = [
  #figure(image(run + "/figures/" + name + ".pdf", width: 100%), caption: stating(name, caption))
  #label(name + "-figure")
]

// A study's table alone, where the paper has its `plot` elsewhere.
#let tabulated(study, caption) = {
  [#metadata(study) <section>]
  if study in studies { results-table(study, caption) }
}

#let section(study, title, table-caption, words) = {
  heading(level: 2, title)
  about(study, words)
  parbreak()
  plot(study)
  tabulated(study, table-caption)
}

// Each study that has no section of its own.
#let other-studies = context {
  let others = studies.filter(study => study not in query(<section>).map(mark => mark.value))
  if others.len() > 0 [= Other studies]
  for study in others {
    plot(study)
    results-table(study, raw(study))
  }
}

// Warnings that belong on the first page: a smoke run, stale studies, missing ones, and the key to
// the marks in the prose.
#let caveats = {
  let listed(names) = names.map(raw).join(", ")
  if facts(studies.first()).scale == "smoke" [
    *This run only shows that the workflow works. Its problems are too small to support a claim.*
    #parbreak()
  ]
  let stale = studies.filter(study => facts(study).stale)
  if stale.len() > 3 [
    *The code has changed since #stale.len() of the #studies.len() studies were measured.* Their figures are marked stale.
    #parbreak()
  ] else if stale.len() > 0 [*The code has changed since these studies were measured:* #listed(stale).#parbreak()]
  context {
    let lacking = query(<section>).map(mark => mark.value).filter(study => study not in studies)
    if lacking.len() > 0 [*This run has no measurement of these studies:* #listed(lacking).]
  }
  if sys.inputs.key != "" [#parbreak()*Marks on measured numbers:* #sys.inputs.key.]
}

// Every claim with its verdict, under the label <claims-table>.
#let claims-table(caption) = {
  let (rows, last) = ((), none)
  for (source, ..cells) in facts("claims").table.slice(1) {
    if source != last {
      rows.push(table.header(level: 2, table.cell(colspan: 4, fill: luma(235), strong(source))))
    }
    last = source
    let verdict = cells.pop()
    cells.push(if verdict.starts-with("not reproduced") { strong(verdict) } else { verdict })
    rows += cells.map(cell => table.cell(breakable: false, cell))
  }
  let header = ("Claim", "Claimed", "Measured", "Verdict")
  let body = ruled(header, rows, columns: (2.5fr, 1.05fr, 1.4fr, 1.35fr), align: left)
  show figure: set block(breakable: true)
  [#figure(body + notes("claims"), kind: table, caption: caption) <claims-table>]
}
