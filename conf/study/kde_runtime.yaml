# @package _global_
# SD-KDE against the number of samples, with n / 8 queries.
study:
  name: kde_runtime
  family: kde
  caption: >-
    SD-KDE against the number of samples: each method's time over ours, and its 99th-percentile
    error. Above 1, ours is faster.
  expect: >-
    At d = 16 on a GPU, ours is 1.5 to 3 times as fast as flash-sd-kde from n = 32,768, with a far
    smaller error. At n = 8,192 flash-sd-kde is faster, and at d = 1 our grid takes over at large n.
  rehearsal: {smoke: {}, paper: {n: 131072}, cpu: {n: 1024}}
  sweep:
    smoke: {d: [16, 1], n: [256, 1024]}
    cpu: {d: [16, 1], n: [1024, 4096, 16384]}
    paper: {d: [16, 1], n: [2048, 8192, 32768, 131072, 1048576]}
d: ${study.sweep.${scale.name}.d}
n: ${study.sweep.${scale.name}.n}
