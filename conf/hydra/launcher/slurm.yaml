# `-m hydra/launcher=slurm`: each point is a Slurm job with one GPU and a node to itself.
defaults:
  - submitit_slurm

name: flashkernels
gres: gpu:1
cpus_per_task: 2
mem_gb: 15
timeout_min: 30
additional_parameters:
  exclusive: true
