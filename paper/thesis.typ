#import sys.inputs.bench: plot, ruled
#import "prelude.typ": checked, say, say-of

#let found = say-of.with("second_pass")

= How much work is left in doubt? <thesis>

The thesis would fail if many queries needed a second pass, if shortlists were long, or if the cheap stage saved no time. @second_pass-figure measures
each of those, on generated and real data. It reads each bound from the library's own buffers, and times each call again with one cause of its speed removed.

#plot("second_pass")

*Densities.*
#found("Of {kde_workloads} workloads, the tensor cores make the first pass in {tensor_first}, and keep {tensor_kept} of their queries.")
#found("A first stage of any kind passes on {kde_passed_on}, and a float64 sweep is needed for {float64_reached}.")
These shares are those of a plan, which leaves out a stage that it expects to fail, so the fairer test is time.
#found("Where we time it, float64 alone takes {kde_cheap} as long, with the tree still allowed.")
A worst-case bound lets every rounding have the same sign, so it is loose.
#found("For a workload's median query, it is {kde_bound} the true error. The least ratio among all the queries that are kept is {kde_bound_least}, where under 1 would refute it.")
Looseness costs reach: a closer bound would keep queries farther from their centre on the cheap arithmetic. For SD-KDE these ratios are of the last pass, which has a derived bound.

*Searches.*
#found("For each neighbour that is wanted, a screen leaves {shortlist_range} points to be scored in float64, with the most on {shortlist_most_name}.")
#found("The 8-bit screen passes on {search_passed_on} to the 16-bit one.")
#found("The bound is {search_bound} the error at the median query's tightest pair, and never under {search_bound_least} among the 64 queries that we check.")
#checked("bound-holds")
#found("The matcher scores {match_scored} entries for each voxel, with a bound of {match_bound} the error, and never under {match_bound_least}.")
Our library has no search without a screen, so we compare with our own float64 product and `topk` in torch, which also loses the fusion.
#found("That takes {search_cheap} as long as our searches.")
#found("For matching, it takes {match_cheap} as long.")

*Where each headline's gain comes from.* A lead over a peer has several causes, and cheap arithmetic under a bound is only one. @causes sets each
lead of @peers beside the worth of each cause: the time of the best plan without it, over the time with it. The factors overlap, and do not multiply to the
lead.
#say("Attention visits every pair. When flashkernels does so too, its SD-KDE is {kde_exhaustive}, which is the standing of our arithmetic alone.")
#found("Each further stage of KDE is timed on data that it is meant for, and the one that gains least is worth {least_stage} ({least_stage_name}).")
The prover and the recommender owe nothing to a bound, and @reproduced takes their gains apart.

// A row is left out if the run has none of its causes.
#let headline(name, lead, ..causes) = {
  let known = causes.pos().map(found).filter(cause => cause != none)
  if known.len() > 0 { (name, if lead == none [–] else { lead }, known.join("; ")) } else { () }
}
#figure(
  ruled(
    ("Headline", "flashkernels is", "What each cause is worth"),
    (
      headline(
        [SD-KDE], say("{kde}"),
        "skipping far pairs: {sd_kde_tree}", "tensor cores: {sd_kde_products}",
      ),
      headline(
        [KDE of towns], say("{towns}"),
        "the tree, where grids stand in for it: {towns_tree}", "arithmetic below float64: {towns_cheap}",
      ),
      headline(
        [Cities, in float64], none,
        "skipping far pairs: {cities_tree}",
      ),
      headline(
        [Search, large $d$], say("{search}"),
        "the fused 16-bit screen, over float64 in torch: {search_16_bit}", "the 8-bit screen on top of that: {search_8_bit}",
      ),
      headline(
        [Search, small $d$], say("{tree_search}"),
        "the tree, with its build: {search_tree}",
      ),
      headline(
        [Matching], say("{match}"),
        "the fused screen, over float64 in torch: {match_headline_cheap}", "with a larger dictionary, skipping groups: {match_groups}",
      ),
    ).flatten(),
    columns: (auto, 1fr, 1.25fr), align: left,
  ),
  kind: table,
  caption: [Each headline, and its causes. The causes are from the like problem in @second_pass-figure, whose sizes can differ.],
) <causes>
