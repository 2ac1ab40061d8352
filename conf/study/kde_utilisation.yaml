# @package _global_
# SD-KDE's rate of work against the device's limits.
study:
  name: kde_utilisation
  family: kde
  caption: >-
    SD-KDE's rate of work, as a share of two measured limits.
  expect: >-
    The share of both limits rises with n, then levels off.
  rehearsal: {paper: {n: 2048}}
  sweep:
    smoke: {d: [16, 1], n: [256, 1024]}
    cpu: {d: [16, 1], n: [4096, 16384]}
    paper: {d: [16, 1], n: [2048, 8192, 32768, 131072, 262144]}
d: ${study.sweep.${scale.name}.d}
n: ${study.sweep.${scale.name}.n}
