# @package _global_
# The log-density at n / 2 queries, with and without one stage. Each column below is one point.
study:
  name: kde_stages
  family: kde
  caption: >-
    Time with and without each stage, on data that should need it. The table gives the share of
    the queries that the stage kept.
  expect: >-
    Each stage makes its own workload at least 1.3 times as fast.
  paired: [stage, samples, d, h, n]
  rehearsal: {paper: {stage: grid}}
  sweep:
    smoke:
      stage:   [float32, tree]
      samples: [normal,  towns]
      d:       [8,       2]
      h:       [1.0,     0.3]
      n:       [1024,    4096]
    cpu:
      stage:   [local,  float32, tree,   grid,   nearest_samples]
      samples: [towns,  normal,  pixels, normal, embeddings]
      d:       [2,      16,      5,      2,      384]
      h:       [0.1,    1.0,     8.0,    0.3,    0.03]
      n:       [400000, 16384,   65536,  65536,  8192]
    paper:
      stage:   [products, local,        float32, tree,    grid,    nearest_samples]
      samples: [normal,   far_clusters, towns,   towns,   normal,  embeddings]
      d:       [32,       100,          2,       2,       2,       384]
      h:       [1.0,      1.0,          0.3,     0.3,     0.1,     0.03]
      n:       [131072,   524288,       4194304, 1048576, 1048576, 131072]
stage: ${study.sweep.${scale.name}.stage}
samples: ${study.sweep.${scale.name}.samples}
d: ${study.sweep.${scale.name}.d}
h: ${study.sweep.${scale.name}.h}
n: ${study.sweep.${scale.name}.n}
