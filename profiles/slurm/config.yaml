# Each study is a Slurm job with one GPU and a node to itself. Figures and the paper are made here.
executor: slurm
jobs: 8
slurm-status-command: squeue  # which needs no accounting database
slurm-init-seconds-before-status-checks: 10
latency-wait: 60
config: [scale=paper]
set-threads:
  study: 2
set-resources:
  study:
    gres: "'gpu:1'"
    slurm_extra: "'--exclusive'"
    runtime: 30  # minutes
    mem_mb: 16000
