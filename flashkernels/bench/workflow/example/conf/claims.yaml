# Each claim is a check over a run's rows, and gets a verdict in the paper.
sources:
  - name: This project
    ours: true
    claims:
      - text: The time of the differences over that of the product
        study: distances
        of: differences
        over: product
        at_least: 2
