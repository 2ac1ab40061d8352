defaults:
  - schema
  - _self_
  - scale: ${default_scale:}
  - study: ???
  - override hydra/job_logging: disabled

# Results go to results/<run>/. Snakemake names its runs after the scale.
# The default is adhoc, or adhoc-<the file's name> with data.path.
run: ${default_run:${data.path}}

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: results/${run}/logs
    subdir: .
