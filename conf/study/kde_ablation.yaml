# @package _global_
# SD-KDE without tensor cores, and from a stored matrix, in 16 dimensions.
study:
  name: kde_ablation
  family: kde
  caption: >-
    SD-KDE's time and peak memory in 16 dimensions. On a CPU, memory is the growth of the resident
    set.
  expect: >-
    The stored matrix's memory grows as n squared, and ours linearly.
  rehearsal: {paper: {n: 4096}}
  sweep:
    smoke: {n: [256, 1024]}
    cpu: {n: [2048, 4096, 8192, 16384]}
    paper: {n: [4096, 8192, 16384, 32768, 65536]}
n: ${study.sweep.${scale.name}.n}
