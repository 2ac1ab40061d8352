# @package _global_
study:
  name: distances
  caption: Time and error of all squared distances between two sets of n points.
  extra_seeds: 1  # the kernel is also checked on the next seed's inputs, untimed
  sweep:  # each axis's values, at each scale in conf/scale/
    smoke: {n: [64, 256]}
    cpu: {n: [128, 512, 2048]}
    paper: {n: [512, 2048, 8192]}
n: ${study.sweep.${scale.name}.n}
