# @package _global_
# The k best of n points for m queries. Each column below is one point.
study:
  name: search_scaling
  family: matching
  caption: >-
    Exact search on a built index: each method's time over ours, and the share of its rows that are
    not float64's.
  expect: >-
    Ours has no wrong row, and takes about the time of one product until k is in the hundreds.
  paired: [vectors, metric, n, d, m, k]
  rehearsal: {smoke: {}, paper: {n: 131072}}
  sweep:
    smoke:
      vectors: [clusters, clusters, patches]
      metric:  [cosine,   cosine,   euclidean]
      n:       [5000,     5000,     2000]
      d:       [32,       32,       768]
      m:       [64,       64,       8]
      k:       [1,        10,       10]
    cpu:
      vectors: [clusters, clusters, clusters, clusters, clusters, clusters, clusters, clusters, clusters, patches,   mnist]
      metric:  [cosine,   cosine,   cosine,   cosine,   cosine,   cosine,   cosine,   cosine,   cosine,   euclidean, euclidean]
      n:       [100000,   100000,   100000,   100000,   100000,   100000,   100000,   100000,   100000,   100000,    4000]
      d:       [128,      128,      128,      128,      768,      768,      768,      768,      128,      768,       784]
      m:       [1,        1,        1000,     1000,     1,        1,        1000,     1000,     1000,     1000,      1000]
      k:       [1,        100,      1,        100,      1,        100,      1,        100,      2000,     10,        10]
    paper:
      vectors: [clusters,  clusters,  clusters,  clusters,  clusters,  clusters,  clusters, clusters, clusters, clusters, clusters, clusters, clusters,      clusters,      clusters,      clusters,      clusters,      clusters,      clusters,  clusters,  clusters,  patches,   mnist]
      metric:  [euclidean, euclidean, euclidean, euclidean, euclidean, euclidean, cosine,   cosine,   cosine,   cosine,   cosine,   cosine,   inner_product, inner_product, inner_product, inner_product, inner_product, inner_product, euclidean, euclidean, euclidean, euclidean, euclidean]
      n:       [1048576,   1048576,   1048576,   1048576,   1048576,   1048576,   1048576,  1048576,  1048576,  1048576,  1048576,  1048576,  1048576,       1048576,       1048576,       1048576,       1048576,       1048576,       1048576,   1048576,   1048576,   845000,    4000]
      d:       [128,       128,       128,       768,       768,       768,       128,      128,      128,      768,      768,      768,      128,           128,           128,           768,           768,           768,           128,       768,       128,       768,       784]
      m:       [8192,      8192,      8192,      8192,      8192,      8192,      8192,     8192,     8192,     8192,     8192,     8192,     8192,          8192,          8192,          8192,          8192,          8192,          1,         1,         8192,      8192,      1000]
      k:       [1,         10,        100,       1,         10,        100,       1,        10,       100,      1,        10,       100,      1,             10,            100,           1,             10,            100,           10,        10,        1000,      10,        10]
vectors: ${study.sweep.${scale.name}.vectors}
metric: ${study.sweep.${scale.name}.metric}
n: ${study.sweep.${scale.name}.n}
d: ${study.sweep.${scale.name}.d}
m: ${study.sweep.${scale.name}.m}
k: ${study.sweep.${scale.name}.k}
