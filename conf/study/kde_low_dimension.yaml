# @package _global_
# The grid against all pairs and an FFT, with n queries. Each column below is one point.
study:
  name: kde_low_dimension
  family: kde
  caption: >-
    Time, and error of the log-density, in few dimensions.
  expect: >-
    The grid's lead over all pairs grows with n. On a CPU, KDEpy can be faster still, with larger
    errors.
  paired: [estimator, d, n]
  rehearsal: {smoke: {}, paper: {n: 131072}}
  sweep:
    smoke:
      estimator: [kde,  kde,  sd_kde, laplace]
      d:         [1,    1,    1,      2]
      n:         [1024, 8192, 8192,   1024]
    cpu:
      estimator: [kde,   kde,    kde,     kde,   kde,    kde,     kde,   kde,    kde,     sd_kde, sd_kde, laplace]
      d:         [1,     1,      1,       2,     2,      2,       3,     3,      3,       1,      2,      2]
      n:         [16384, 131072, 1048576, 16384, 131072, 1048576, 16384, 131072, 1048576, 65536,  65536,  65536]
    paper:
      estimator: [kde,    kde,     kde,      kde,    kde,     kde,      kde,    kde,     sd_kde,  sd_kde,  sd_kde,  laplace, laplace]
      d:         [1,      1,       1,        2,      2,       2,        3,      3,       1,       2,       3,       2,       3]
      n:         [131072, 1048576, 10485760, 131072, 1048576, 10485760, 131072, 1048576, 1048576, 1048576, 1048576, 1048576, 1048576]
estimator: ${study.sweep.${scale.name}.estimator}
d: ${study.sweep.${scale.name}.d}
n: ${study.sweep.${scale.name}.n}
