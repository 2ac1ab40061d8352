"""From rows to figures, tables, verdicts and a paper. Nothing here loads torch."""
