# @package _global_
# The k best of n points for m queries. Each column below is one point.
study:
  name: search_scaling
  family: matching
  caption: >-
    Exact search, on a built index or of a cloud with its build: each method's time over ours, and
    the share of its rows that are not float64's.
  expect: >-
    Ours has no wrong row, and takes about the time of one product until k is in the hundreds, or
    less in 768 dimensions on a GPU. On clouds it is ahead of both k-d trees.
  paired: [vectors, metric, n, d, m, k, by]
  rehearsal: {smoke: {}, paper: {n: 131072, m: 8192}}
  sweep:
    smoke:
      vectors: [clusters, clusters, patches,   towns,     uniform]
      metric:  [cosine,   cosine,   euclidean, euclidean, euclidean]
      n:       [5000,     5000,     2000,      3000,      3000]
      d:       [32,       32,       768,       3,         2]
      m:       [64,       64,       8,         3000,      3000]
      k:       [1,        10,       10,        16,        16]
      by:      [k,        k,        k,         k,         radius]
    cpu:
      vectors: [clusters, clusters, clusters, clusters, clusters, clusters, clusters, clusters, clusters, patches,   mnist,     uniform,   uniform,   towns,     towns,     uniform]
      metric:  [cosine,   cosine,   cosine,   cosine,   cosine,   cosine,   cosine,   cosine,   cosine,   euclidean, euclidean, euclidean, euclidean, euclidean, euclidean, euclidean]
      n:       [100000,   100000,   100000,   100000,   100000,   100000,   100000,   100000,   100000,   100000,    4000,      150000,    150000,    150000,    150000,    150000]
      d:       [128,      128,      128,      128,      768,      768,      768,      768,      128,      768,       784,       2,         3,         2,         3,         2]
      m:       [1,        1,        1000,     1000,     1,        1,        1000,     1000,     1000,     1000,      1000,      150000,    150000,    150000,    150000,    150000]
      k:       [1,        100,      1,        100,      1,        100,      1,        100,      2000,     10,        10,        16,        16,        16,        16,        16]
      by:      [k,        k,        k,        k,        k,        k,        k,        k,        k,        k,         k,         k,         k,         k,         k,         radius]
    paper:
      vectors: [clusters,  clusters,  clusters,  clusters,  clusters,  clusters,  clusters, clusters, clusters, clusters, clusters, clusters, clusters,      clusters,      clusters,      clusters,      clusters,      clusters,      clusters,  clusters,  clusters,  patches,   mnist,     uniform,   uniform,   towns,     towns,     uniform]
      metric:  [euclidean, euclidean, euclidean, euclidean, euclidean, euclidean, cosine,   cosine,   cosine,   cosine,   cosine,   cosine,   inner_product, inner_product, inner_product, inner_product, inner_product, inner_product, euclidean, euclidean, euclidean, euclidean, euclidean, euclidean, euclidean, euclidean, euclidean, euclidean]
      n:       [1048576,   1048576,   1048576,   1048576,   1048576,   1048576,   1048576,  1048576,  1048576,  1048576,  1048576,  1048576,  1048576,       1048576,       1048576,       1048576,       1048576,       1048576,       1048576,   1048576,   1048576,   845000,    4000,      1048576,   1048576,   1048576,   1048576,   1048576]
      d:       [128,       128,       128,       768,       768,       768,       128,      128,      128,      768,      768,      768,      128,           128,           128,           768,           768,           768,           128,       768,       128,       768,       784,       2,         3,         2,         3,         2]
      m:       [8192,      8192,      8192,      8192,      8192,      8192,      8192,     8192,     8192,     8192,     8192,     8192,     8192,          8192,          8192,          8192,          8192,          8192,          1,         1,         8192,      8192,      1000,      1048576,   1048576,   1048576,   1048576,   1048576]
      k:       [1,         10,        100,       1,         10,        100,       1,        10,       100,      1,        10,       100,      1,             10,            100,           1,             10,            100,           10,        10,        1000,      10,        10,        16,        16,        16,        16,        16]
      by:      [k,         k,         k,         k,         k,         k,         k,        k,        k,        k,        k,        k,        k,             k,             k,             k,             k,             k,             k,         k,         k,         k,         k,         k,         k,         k,         k,         radius]
vectors: ${study.sweep.${scale.name}.vectors}
metric: ${study.sweep.${scale.name}.metric}
n: ${study.sweep.${scale.name}.n}
d: ${study.sweep.${scale.name}.d}
m: ${study.sweep.${scale.name}.m}
by: ${study.sweep.${scale.name}.by}
k: ${study.sweep.${scale.name}.k}
