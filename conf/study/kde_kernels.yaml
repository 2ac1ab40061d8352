# @package _global_
# scikit-learn's six kernels, with n / 8 queries.
study:
  name: kde_kernels
  family: kde
  caption: >-
    Time for each kernel. KernelDensity is our estimator's fit and scoring of float64 arrays, and
    flashkernels and torch use float32.
  expect: >-
    In float32, ours leads torch at every kernel. On a GPU the Gaussian is the fastest, and on a CPU
    scikit-learn is far behind.
  rehearsal: {paper: {n: 4096}}
  sweep:
    smoke: {kernel: [gaussian, cosine], d: [16], n: [512]}
    cpu:
      kernel: &all [gaussian, exponential, tophat, epanechnikov, linear, cosine]
      d: [16]
      n: [32768]
    paper: {kernel: *all, d: [16], n: [131072]}
kernel: ${study.sweep.${scale.name}.kernel}
d: ${study.sweep.${scale.name}.d}
n: ${study.sweep.${scale.name}.n}
scale:
  seconds_per_call: 30  # for scikit-learn
