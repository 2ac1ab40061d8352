# @package _global_
# Our calls, as they are and with each cause of their speed removed. Each column below is one point.
# For a density, a first cause other than "cheap" is the stage that the workload is meant for.
study:
  name: second_pass
  caption: >-
    Left: the stage that answered KDE's queries, and the points that a search scored in float64,
    with a tree's boxes. Middle: a cheap first pass's bound over its true error, from the tightest
    query to the median one. Right: the same call with one cause of its speed removed. Without cheap
    arithmetic, KDE runs in float64, and a search is a float64 product and topk in torch.
  expect: >-
    No bound is under its error. The first stage keeps most queries, except on wide data, and each
    further stage of KDE makes its own workload at least 1.3 times as fast.
  paired: [task, samples, d, h, k, without, m, n]
  rehearsal: {smoke: {}, paper: {m: 262144, n: 262144}}
  sweep:
    smoke:
      task:    [density, search,   match]
      samples: [normal,  clusters, fingerprints]
      d:       [8,       32,       7]
      h:       [1.0,     0.0,      0.0]
      k:       [0,       10,       1]
      without: [cheap,   cheap,    cheap]
      m:       [512,     64,       512]
      n:       [1024,    5000,     1360]
    cpu:
      task:    [estimator, density, density,     density,       density,    density, density,         density, density,      search,   search,  search,  match,        match]
      samples: [cities,    cities,  towns,       normal,        pixels,     normal,  embeddings,      patches, far_clusters, clusters, patches, uniform, fingerprints, fingerprints]
      d:       [2,         2,       2,           16,            5,          2,       384,             16,      100,          768,      768,     3,       7,            16]
      h:       [0.1,       0.01,    0.1,         1.0,           8.0,        0.3,     0.03,            6.0,     1.0,          0.0,      0.0,     0.0,     0.0,          0.0]
      k:       [0,         0,       0,           0,             0,          0,       0,               0,       0,            100,      10,      16,      1,            1]
      without: [tree,      cheap,   local+cheap, float32+cheap, tree+cheap, grid,    nearest_samples, cheap,   cheap,        cheap,    cheap,   tree,    cheap,        groups]
      m:       [0,         0,       200000,      8192,          32768,      32768,   8192,            0,       2048,         256,      256,     32768,   65536,        32768]
      n:       [100000,    100000,  400000,      16384,         65536,      65536,   8192,            16384,   8192,         32768,    32768,   32768,   1360,         16384]
    paper:
      task:    [match,        match,        search,  search, search,      search,      match,        density, density,    density,    density,    density,        density,        density,    density,         density,      sd_kde]
      samples: [fingerprints, fingerprints, uniform, mnist,  patches,     clusters,    fingerprints, towns,   towns,      normal,     pixels,     patches,        normal,         embeddings, embeddings,      far_clusters, mixture]
      d:       [7,            16,           3,       784,    768,         768,         1000,         2,       2,          2,          5,          16,             32,             128,        384,             100,          16]
      h:       [0.0,          0.0,          0.0,     0.0,    0.0,         0.0,         0.0,          0.3,     0.3,        0.1,        8.0,        6.0,            1.0,            0.03,       0.03,            1.0,          0.0]
      k:       [1,            1,            16,      10,     10,          100,         1,            0,       0,          0,          0,          0,              0,              0,          0,               0,            0]
      without: [cheap,        groups,       tree,    cheap,  8_bit+cheap, 8_bit+cheap, cheap,        float32, tree+cheap, grid+cheap, cheap+tree, cheap+products, products+cheap, cheap,      nearest_samples, local+cheap,  tree+products]
      m:       [16777216,     4194304,      1048576, 1000,   8192,        8192,        262144,       2097152, 524288,     524288,     0,          0,              65536,          16384,      65536,           262144,       131072]
      n:       [1360,         16384,        1048576, 4000,   845000,      1048576,     1360,         4194304, 1048576,    1048576,    262144,     262144,         131072,         131072,     131072,          524288,       1048576]
task: ${study.sweep.${scale.name}.task}
samples: ${study.sweep.${scale.name}.samples}
d: ${study.sweep.${scale.name}.d}
h: ${study.sweep.${scale.name}.h}
k: ${study.sweep.${scale.name}.k}
without: ${study.sweep.${scale.name}.without}
m: ${study.sweep.${scale.name}.m}
n: ${study.sweep.${scale.name}.n}
