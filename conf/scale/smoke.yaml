# Proves that the workflow runs. Its times mean little.
name: smoke
device: auto
seconds_per_method: 0.02
seconds_per_call: 5
