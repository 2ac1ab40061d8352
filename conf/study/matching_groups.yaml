# @package _global_
# The grouped search at rank 16. Noise is that of a coefficient, and at 1,000 it is all there is.
study:
  name: matching_groups
  family: matching
  caption: >-
    The grouped search against the noise, at rank 16.
  expect: >-
    Our gain grows with the dictionary and falls with the noise. No match of ours changes.
  takes_file: true
  rehearsal: {paper: {voxels: 262144, noise: 0}}
  sweep:
    smoke: {voxels: [512], rank: [16], noise: [0.01, 1000], atoms: [1360]}
    cpu: {voxels: [131072], rank: [16], noise: [0.01, 0.05, 1000], atoms: [16384, 131072]}
    paper: {voxels: [4194304], rank: [16], noise: [0.01, 0.05, 0.2, 1000], atoms: [16384, 131072]}
voxels: ${study.sweep.${scale.name}.voxels}
rank: ${study.sweep.${scale.name}.rank}
noise: ${study.sweep.${scale.name}.noise}
atoms: ${study.sweep.${scale.name}.atoms}
scale:
  seconds_per_method: 1.5  # so that the exhaustive search on a CPU has an interval
  seconds_per_call: 30
