# Each study is a Slurm job with one GPU and a node to itself. Figures and the paper are made here.
executor: slurm
jobs: 8
scheduler: greedy
rerun-incomplete: true
latency-wait: 60
config: [scale=paper]
set-threads:
  study: 2
set-resources:
  study:
    gres: "'gpu:1'"
    slurm_extra: "'--exclusive'"
    runtime: 30  # minutes
    mem_mb: 0  # all of the node's
