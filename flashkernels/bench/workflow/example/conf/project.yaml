# How figures and tables fit the paper. Every key is optional, and overrides the preset.
layout:
  # preset: two-column  # the paper's columns: one-column or two-column
  # width: 241pt        # what \the\columnwidth prints; also in, cm or mm
  # font: DejaVu Sans   # the figures'
  # footer: full        # under a figure: full, warnings or none
