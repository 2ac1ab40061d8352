# Each claim is a check over a run's rows, and gets a verdict in the paper.
sources:
  - name: This project
    ours: true
    claims:
      - name: product-speed
        text: The product finds the distances at least twice as fast as the differences, at every size
        study: distances
        of: differences
        over: product
        at_least: 2
