# @package _global_
# KDE on clustered, wide and real data. Each column below is one point. Cross-validation ignores h.
study:
  name: kde_real_data
  family: kde
  caption: >-
    Time, error and the share of pairs that we visit. Far from the samples, the contract allows an
    error in proportion to the log-density. In the maps, grey is a density of 0 or less.
  expect: >-
    On wide data in few dimensions ours visits a small share of the pairs, and is far ahead of every
    sum over all of them. On a GPU, block-sparse PyKeOps can be as fast, and from 100 dimensions an
    inexact peer can be faster. KDEpy has large errors in the tails.
  paired: [samples, d, estimate, queries, h, n]
  rehearsal: {smoke: {}, paper: {n: 1048576}}
  sweep:
    smoke:
      samples:  [towns,    towns,        pixels]
      d:        [2,        2,            5]
      estimate: [gaussian, epanechnikov, debias]
      queries:  [samples,  "20x20",      samples]
      h:        [0.3,      0.3,          8.0]
      n:        [2000,     2000,         1024]
    cpu:
      samples:  [towns,    towns,        cities,   cities,    cities,       pixels,   embeddings, embeddings]
      d:        [2,        2,            2,        2,         2,            5,        384,        384]
      estimate: [gaussian, epanechnikov, gaussian, gaussian,  epanechnikov, gaussian, gaussian,   gaussian]
      queries:  [samples,  "200x200",    samples,  "200x200", "200x200",    samples,  others,     others]
      h:        [0.3,      0.3,          0.1,      0.1,       0.1,          8.0,      0.2,        0.03]
      n:        [100000,   100000,       100000,   100000,    100000,       40000,    16384,      16384]
    paper:
      samples:  [pixels,   pixels,  patches,  patches, patches,  patches, clusters, clusters, towns,    towns,    cauchy,   cities,      normal,      normal,       normal,        normal,  normal,   normal,   normal,   normal,   embeddings, embeddings, embeddings, embeddings, embeddings, embeddings, normal,   far_clusters, far_clusters]
      d:        [5,        5,       9,        9,       16,       16,      16,       16,       2,        2,        3,        2,           2,           2,            2,             2,       768,      256,      128,      64,       128,        128,        768,        768,        384,        384,        32,       100,          100]
      estimate: [gaussian, debias,  gaussian, debias,  gaussian, debias,  gaussian, debias,   gaussian, gaussian, gaussian, gaussian,    gaussian,    epanechnikov, leave_one_out, cv,      gaussian, gaussian, gaussian, gaussian, gaussian,   gaussian,   gaussian,   gaussian,   gaussian,   gaussian,   gaussian, debias,       gaussian]
      queries:  [samples,  samples, samples,  samples, samples,  samples, samples,  samples,  samples,  samples,  samples,  "2048x1024", "1024x1024", samples,      samples,       samples, others,   others,   others,   others,   others,     others,     others,     others,     others,     others,     others,   samples,      others]
      h:        [8.0,      8.0,     4.0,      4.0,     6.0,      6.0,     0.7,      0.7,      0.3,      0.3,      0.1,      0.1,         0.1,         0.1,          0.1,           0.1,     1.0,      1.0,      1.0,      1.0,      0.2,        0.03,       0.2,        0.03,       0.2,        0.03,       1.0,      1.0,          1.0]
      n:        [262144,   262144,  262144,   262144,  262144,   262144,  262144,   262144,   1048576,  10485760, 1048576,  234908,      1048576,     1048576,      1048576,       1048576, 131072,   131072,   131072,   131072,   131072,     131072,     131072,     131072,     131072,     131072,     131072,   60000,        60000]
samples: ${study.sweep.${scale.name}.samples}
d: ${study.sweep.${scale.name}.d}
estimate: ${study.sweep.${scale.name}.estimate}
queries: ${study.sweep.${scale.name}.queries}
h: ${study.sweep.${scale.name}.h}
n: ${study.sweep.${scale.name}.n}
