# @package _global_
# SD-KDE without tensor cores, and from a stored matrix, in 16 dimensions.
study:
  name: kde_ablation
  family: kde
  sweep:
    smoke: {n: [256, 1024]}
    cpu: {n: [2048, 4096, 8192, 16384]}
    paper: {n: [4096, 8192, 16384, 32768, 65536]}
n: ${study.sweep.${scale.name}.n}
