# Every published claim that the studies repeat, and every headline of ours.
# docs/claims.md describes the keys and the verdicts.
losses:
  # These time a part of the work, as a limit for ours, and give no answer.
  not_peers: [one product, plain read, memory traffic, exp2 alone, product alone]
  # Where the paper counts our preparation in a win, it counts in a loss too.
  also_ours: ["flashkernels, new matcher", "flashkernels, new trace"]

sources:
  # A published speed-up holds if we find three quarters of it or more, since the hardware differs.
  - name: Flash-SD-KDE
    hardware: RTX A6000
    device: cuda
    tolerance: 0.25
    claims:
      - text: scikit-learn's time over theirs at n = 32,768 (8,017 and 2.4 ms)
        <<: &published {study: kde_runtime, at: {d: 16, n: 32768}, over: flash-sd-kde}
        of: scikit-learn
        at_least: 3340
        note: With scikit-learn's leaf size tuned, and rtol = 1e-4.
      - text: Eager torch's time over theirs (113.3 ms)
        <<: *published
        of: torch
        at_least: 47.2
        stand_in: true
        note: The torch baseline is our own.
      - text: torch.compile's time over theirs (34.3 ms)
        <<: *published
        of: torch.compile
        at_least: 14.3
        stand_in: true
        note: Likewise.
      - text: PyKeOps's time over theirs (21.7 ms)
        <<: *published
        of: PyKeOps
        at_least: 9.04
      - text: Theirs is the fastest of these at every n from 2,048
        <<: *published
        at: {d: 16}
        of: [scikit-learn, torch, torch.compile, PyKeOps]
        at_least: 1
        tolerance: 0
      - text: Their time at n = 1M (2.3 s) over that at 32,768
        <<: *published
        at: {d: 16, n: 1048576}
        of: flash-sd-kde
        over_at: {n: 32768}
        at_most: 958
        note: This shows only that the time grows no faster than the work.
      - text: Their time for 16,384 queries over that for 4 (2.75 and 1.91 ms)
        study: kde_queries
        at: {n: 32768, m: 16384}
        of: flash-sd-kde tuned
        over: flash-sd-kde tuned
        over_at: {m: 4}
        at_most: 1.44
      - text: The time without tensor cores over that with them, at n = 32,768
        study: kde_ablation
        at: {n: 32768}
        of: flashkernels, no tensor cores
        over: flashkernels
        at_least: 4.9
        stand_in: true
        note: On our kernels.
      - text: The time with stored matrices over that of streaming, at n = 65,536
        <<: &stored {study: kde_ablation, at: {n: 65536}, of: "torch, stored", over: flashkernels}
        at_least: 55.7
        stand_in: true
        note: On our kernels.
      - text: The same for memory (16,400 and 16 MB)
        <<: *stored
        column: peak_bytes
        at_least: 1025
        stand_in: true
        note: On our kernels.
      - text: The score pass's share of the time
        study: kde_utilisation
        at: {d: 16, n: 131072}
        of: flashkernels, score pass
        over: flashkernels
        at_least: 0.9
        at_most: 0.95
        tolerance: 0.05
        stand_in: true
        note: On our kernels.
      - text: SD-KDE takes (4 d + 12 + d/4 + 1.5) n^2 operations
        note: A convention, which kde_utilisation adopts.
      - text: In 1-D, KDE's MISE over SD-KDE's, for n from 128 to 4,096
        <<: &oracle {study: kde_oracle, device: any, column: metric_ise, at_least: 1, tolerance: 0}
        at: &peaks {d: 1, factor: 1, n: [128, 256, 512, 1024, 2048, 4096]}
        of: KDE
        over: SD-KDE
        note: At Silverman's bandwidth. At much narrower ones, KDE wins.
      - text: In 1-D, KDE's MISE over Laplace's
        <<: *oracle
        at: *peaks
        of: KDE
        over: Laplace, fused
        note: Likewise.
      - text: In 1-D, fused Laplace's MIAE over unfused
        <<: *oracle
        at: *peaks
        of: Laplace, fused
        over: Laplace, unfused
        column: metric_iae
        at_most: 1
        tolerance: 0.001
      - text: In 1-D, their unfused Laplace's time over their fused one's
        study: kde_laplace
        at: {d: 1}
        of: flash-sd-kde, unfused
        over: flash-sd-kde
        at_least: 1
        tolerance: 0
      - text: In 16-D, the others' MISE over Laplace's, for n from 3,000 to 1M
        <<: *oracle
        at: {d: 16, factor: 1}
        of: [KDE, SD-KDE]
        over: Laplace, fused
        note: At Silverman's bandwidth, on our draw of the mixture.
      - text: In 16-D, the others' MIAE over SD-KDE's
        <<: *oracle
        at: {d: 16, factor: 1}
        of: [KDE, "Laplace, fused"]
        over: SD-KDE
        column: metric_iae
        note: Likewise.
      - text: The share of Shuttle's outliers in its least dense 14.7% (807 of 879)
        study: kde_anomaly
        device: any
        at: {dataset: shuttle_thinned}
        of: flashkernels SD-KDE
        column: metric_recall
        at_least: 0.918
        tolerance: 0.1
        note: >-
          On a held-out tenth of one draw of our own, with the same class sizes. The whole of Shuttle
          has more outliers, and the share found there is far lower.

  - name: torchsim, pull request 45
    hardware: laptop RTX 4060
    device: cuda
    tolerance: 0.25
    claims:
      - text: The time with topk over that with max (6.0 and 1.9 s)
        <<: &volume {study: topk_vs_max, at: {voxels: 16777216, k: 1}}
        of: torch topk
        over: torch max
        at_least: 3.16
      - text: Voxels for which max and topk pick different atoms
        study: topk_vs_max
        device: any
        at: {k: 1}
        of: torch max
        column: metric_unlike_topk
        at_most: 0
        tolerance: 0
        note: They can differ only at exact ties of float32 scores.
      - text: topk's share of the time
        <<: *volume
        of: torch topk
        column: metric_reduction_share
        at_least: 0.77
        at_most: 0.77
      - text: With max, the share of abs
        <<: *volume
        of: torch max
        column: metric_abs_share
        at_least: 0.49
        at_most: 0.49
      - text: With max, the share of the reduction
        <<: *volume
        of: torch max
        column: metric_reduction_share
        at_least: 0.26
        at_most: 0.26
      - text: With max, the share of the product
        <<: *volume
        of: torch max
        column: metric_product_share
        at_least: 0.22
        at_most: 0.22

  - name: SP1, pull request 2754
    hardware: a GPU that is not stated
    device: cuda
    tolerance: 0.25
    claims:
      - text: Folding's time over that of dot products (15 to 17 ms, and 3 ms)
        study: gkr_eval
        at: {layout: core, share: 1.0}
        of: folding
        over: per-table dot
        at_least: 5
        stand_in: true
        note: Between our versions of the two methods.

  - name: TorchRec, pull request 3503
    hardware: not stated
    claims:
      - text: to_dict's time with offsets over that without
        study: to_dict_offsets
        at: {read: none}
        of: TorchRec
        over: TorchRec, no offsets
        at_least: 1
        note: It gives no figure.

  # Ours have no tolerance. Those with a `headline` make the README's table, a loss like a win.
  - name: flashkernels on a GPU
    ours: true
    device: cuda
    claims:
      - text: SD-KDE at n = 1M, the fastest peer's time over ours
        headline: Debiased density of 1M points in 16 dimensions
        <<: &runtime
          study: kde_runtime
          of: [flash-sd-kde, flash-sd-kde tuned, attention, PyKeOps]
          over: flashkernels
          at_least: 1
        at: {d: 16, n: 1048576}
      - text: The same at n = 32,768
        <<: *runtime
        at: {d: 16, n: 32768}
      - text: The same at n = 2,048
        <<: *runtime
        at: {d: 16, n: 2048}
      - text: flash-sd-kde's time with its default tiles over ours, at n = 1M
        <<: *runtime
        of: flash-sd-kde
        at: {d: 16, n: 1048576}
        at_least: 2
      - text: The same at n = 32,768
        <<: *runtime
        of: flash-sd-kde
        at: {d: 16, n: 32768}
        at_least: 1.7
      - text: At n = 32,768, the time of the fastest peer that is as accurate over ours
        <<: *runtime
        of: [flash-sd-kde exact, PyKeOps, torch.compile, torch]
        at: {d: 16, n: 32768}
      - text: SD-KDE at d = 2, the fastest peer's time over ours
        <<: &dimension {study: kde_dimension, of: [attention, PyKeOps, torch], over: flashkernels, at_least: 1}
        at: {estimator: sd_kde, n: 131072, d: 2}
        note: torch.compile, which can beat PyKeOps and torch, is not in this study.
      - text: The same at d = 64
        headline: The same for 131,072 points in 64 dimensions
        <<: *dimension
        at: {estimator: sd_kde, n: 131072, d: 64}
      - text: The same for plain KDE at d = 128
        <<: *dimension
        of: [attention, FlashSinkhorn, PyKeOps, torch]
        at: {estimator: kde, n: 131072, d: 128}
      - text: KDE with gradients, PyKeOps's time over ours
        <<: &gradients {study: kde_gradients, at: {d: 16, n: 32768}}
        of: PyKeOps
        over: flashkernels
        at_least: 1
      - text: Our forward and backward passes over the forward one
        <<: *gradients
        over: flashkernels, forward
        at_most: 6
      - text: KDE of 1M by 1M in 1-D and 2-D, all pairs' time over the grid's
        <<: &grid {study: kde_low_dimension, of: "flashkernels, exhaustive", over: flashkernels}
        at: {estimator: kde, n: 1048576, d: [1, 2]}
        at_least: 30
      - text: The same in 3-D
        <<: *grid
        at: {estimator: kde, n: 1048576, d: 3}
        at_least: 3
      - text: SD-KDE at n = 1M, the time of flash-sd-kde with its best tiles over ours
        <<: *runtime
        of: flash-sd-kde tuned
        at: {d: 16, n: 1048576}
        at_least: 2.8
      - text: The same at n = 2,048, for d = 1 and 16
        <<: *runtime
        of: flash-sd-kde tuned
        at: {n: 2048}
        at_least: 1.2
      - text: KDE of a million towns, PyKeOps's time over ours
        headline: Density of 1M clustered points on a map
        <<: &real {study: kde_real_data, of: PyKeOps, over: flashkernels, at_least: 20}
        at: {samples: towns, n: 1048576}
      - text: On pixels, patches and clusters, all pairs' time over ours
        <<: *real
        of: flashkernels, exhaustive
        at: {samples: [pixels, patches, clusters], estimate: gaussian}
        at_least: 5
      - text: Our time for ten million towns over that for one million
        study: kde_real_data
        over: flashkernels
        at: {samples: towns, n: 10485760}
        over_at: {n: 1048576}
        at_most: 15
      - text: On embeddings, at each d and bandwidth, torch's time over ours
        <<: *real
        of: torch
        at: {samples: embeddings}
        at_least: 2
      - text: On normal data at d = 128 and 768, FlashSinkhorn's time over ours
        <<: *real
        of: FlashSinkhorn
        at: {samples: normal, d: [128, 768]}
        at_least: 1
        note: Its arithmetic is inexact.
      - text: There, our default's time over all pairs'
        study: kde_real_data
        at: {samples: normal, d: [128, 768]}
        over: flashkernels, exhaustive
        at_most: 1.1
      - text: The same for the published mixture, up to n = 131,072
        study: kde_runtime
        at: {d: 16, n: [2048, 8192, 32768, 131072]}
        over: flashkernels, exhaustive
        at_most: 1.1
      - text: On that mixture at d = 128 and 768, FlashSinkhorn's time for plain KDE over ours
        <<: *dimension
        of: FlashSinkhorn
        at: {estimator: kde, d: [128, 768]}
      - text: Matching the published volume, torch max's time over ours with a new matcher
        <<: *volume
        of: torch max
        over: &new flashkernels, new matcher
        at_least: 15
      - text: The same for PyKeOps
        headline: Matching 16.8M MRI voxels to a dictionary of 1,360 signals
        <<: *volume
        of: PyKeOps
        over: *new
        at_least: 1.6
      - text: The same for the best 8 atoms
        study: topk_vs_max
        at: {voxels: 16777216, k: 8}
        of: PyKeOps
        over: *new
        at_least: 2
      - text: For the best 16, torch topk's time over a built matcher's
        <<: &best {study: topk_vs_max, of: torch topk, over: flashkernels}
        at: {voxels: 16777216, k: 16}
        at_least: 12
      - text: The same for the best 64
        <<: *best
        at: {voxels: 16777216, k: 64}
        at_least: 4
      - text: Matching to 196,608 complex atoms, PyKeOps's time over ours with a new matcher
        <<: &large {study: matching_scaling, at: {kind: complex, atoms: 196608, rank: 16}, of: PyKeOps}
        over: *new
        at_least: 3
      - text: The same once the matcher and its groups are built
        <<: *large
        over: flashkernels
        at_least: 3
      - text: Matching at rank 1,000, flash-kmeans's time over ours
        headline: The same for 262,144 voxels, with signals of length 1,000
        study: matching_scaling
        at: {kind: real, atoms: 1360, rank: 1000}
        of: flash-kmeans
        over: *new
        at_least: 1
        note: Its arithmetic is inexact.
      - text: The best 100 among 1M points of d = 768, the faster peer's time over ours
        headline: 100 nearest of 1M points in 768 dimensions, 8,192 queries
        <<: &search {study: search_scaling, of: [flashlib, torch], over: flashkernels, at_least: 1.5}
        at: {vectors: clusters, metric: euclidean, d: 768, m: 8192, k: 100}
      - text: flashlib's time over ours, for k up to 100
        <<: *search
        of: flashlib
        at: {vectors: clusters, metric: [euclidean, cosine], m: 8192, k: [1, 10, 100]}
      - text: Our time over one float16 product's, for k up to 10 and every metric
        <<: &product {study: search_scaling, over: one product}
        at: {vectors: clusters, m: 8192, k: [1, 10]}
        at_most: 1.5
      - text: The same for k = 100
        <<: *product
        at: {vectors: clusters, m: 8192, k: 100}
        at_most: 2
      - text: On image patches, torch's time over ours
        <<: *search
        of: torch
        at: {vectors: patches}
        at_least: 4
      - text: For one query, torch's time over ours
        <<: *search
        of: torch
        at: {m: 1}
        at_least: 1
      - text: A new trace of a core shard, the per-table dot products' time over ours
        headline: Evaluating every column of a prover's new trace
        <<: &shard {study: gkr_eval, at: {layout: core, share: 1.0}, of: per-table dot, at_least: 1}
        over: flashkernels, new trace
      - text: The same on all three shards, with the cells checked at once and on use
        <<: *shard
        at: &shards {layout: [core, keccak, compress], share: 1.0}
        over: ["flashkernels, new trace", "flashkernels, new trace checked on use"]
      - text: On the two large shards, our time for a new trace over a plain read's
        <<: &read {study: gkr_eval, at: {layout: [core, keccak], share: 1.0}, over: plain read}
        of: flashkernels, new trace
        at_most: 2.6
      - text: The same with the cells checked on use
        <<: *read
        of: flashkernels, new trace checked on use
        at_most: 1.5
      - text: The same on all three, for a trace that was evaluated before
        <<: *read
        at: *shards
        at_most: 1.3
      - text: The LogUp stage of a core shard, our time over that of its memory traffic
        <<: &stage {study: gkr_logup, at: {share: 1.0}}
        of: flashkernels
        over: memory traffic
        at_most: 3.5
      - text: There, the torch prover's time over ours
        headline: Proving a shard's 128M lookups with LogUp
        <<: *stage
        of: torch int64
        over: flashkernels
        at_least: 20
      - text: 2^24 products in the extension, our time over that of torch.add on the same bytes
        <<: &products {study: gkr_multiply, at: {log_elements: 24}}
        of: flashkernels
        over: memory traffic
        at_most: 1.5
      - text: 256 densities of 512 points, batched torch's time over ours
        <<: &batch {study: kde_tasks, at: {task: batch, count: 256}, of: torch, over: flashkernels}
        at_least: 3
      - text: Regression at d = v = 16 and n = 131,072, PyKeOps' time over ours
        <<: *batch
        at: {task: regression, count: 16, n: 131072}
        of: PyKeOps
        at_least: 6
      - &read_all
        text: to_dict and reading 1,000 keys, TorchRec's time over ours
        headline: Splitting a batch into 1,000 sparse features and reading them, at default settings
        study: to_dict_offsets
        at: {read: all, keys: 1000, batch: 4096, strides: fixed}
        of: TorchRec
        over: flashkernels
        at_least: 1.5
        note: TorchRec has fbgemm's CPU build, and this path calls no fbgemm kernel.
      - text: Embedding bags at three shapes, the time of one joined bag over ours
        <<: &bags
          study: embedding_bags
          at: {task: forward, source: generated, skew: 0.0, keys: [26, 100, 1000]}
        of: torch, joined
        over: flashkernels
        at_least: 1.4
      - text: There, our kernels' time over a plain read's
        <<: *bags
        column: device_ms
        of: flashkernels
        over: plain read
        at_most: 1.6
      - text: From 100 keys, the time of TorchRec's module over ours
        <<: &many_bags {study: embedding_bags, of: TorchRec, over: flashkernels}
        at: {task: forward, skew: 0.0, keys: [100, 1000]}
        at_least: 10
      - text: The same with the backward pass
        <<: *many_bags
        at: {task: backward, skew: 0.0, keys: [100, 1000]}
        at_least: 3
      - text: With the backward pass at 26 and 100 keys, the time of one joined bag over ours
        <<: *many_bags
        at: {task: backward, skew: 0.0, keys: [26, 100]}
        of: torch, joined
        at_least: 1

  - name: flashkernels on a CPU
    ours: true
    device: cpu
    claims:
      - text: KDE in 16-D, scikit-learn's time over ours
        <<: &gaussian {study: kde_kernels, at: {kernel: gaussian, d: 16, n: 32768}}
        of: scikit-learn
        over: flashkernels
        at_least: 50
      - text: The same for the faster of attention and blocked torch
        <<: *gaussian
        of: [attention, torch]
        over: flashkernels
        at_least: 1
      - text: scikit-learn's time over that of our KernelDensity, in float64
        <<: *gaussian
        of: scikit-learn
        over: KernelDensity
        at_least: 15
      - text: On 100,000 cities, scikit-learn's time over our KernelDensity's, with the fit
        headline: KernelDensity of 100,000 cities, with its fit
        <<: &tree {study: kde_real_data, of: scikit-learn, over: KernelDensity, at_least: 5}
        at: {samples: cities, estimate: gaussian, queries: samples}
      - text: The same on towns, cities and pixels, for two kernels, at the samples and on a mesh
        <<: *tree
        at: {samples: [towns, cities, pixels]}
      - text: On that data and on embeddings, its time at precision "float32" over that at "float64"
        study: kde_real_data
        of: KernelDensity, float32
        over: KernelDensity
        at_most: 1
      - text: KDE at d = 256 and 1,024, torch's time over ours
        study: kde_dimension
        at: {n: 32768, d: [256, 1024]}
        of: torch
        over: flashkernels
        at_least: 1
      - text: KDE in 2-D, all pairs' time for 131,072 points over the grid's for 1M
        <<: *grid
        at: {estimator: kde, d: 2, n: 131072}
        over_at: {n: 1048576}
        at_least: 1
      - text: Matching to 1,360 atoms, torch max's time over ours with a new matcher
        study: matching_scaling
        at: {kind: real, atoms: 1360, rank: 7}
        of: torch max
        over: *new
        at_least: 6
      - text: The same for the fastest peer
        study: matching_scaling
        at: {kind: real, atoms: 1360, rank: 7}
        of: [torch max, torch.compile, torchsim, PyKeOps]
        over: *new
        at_least: 1
      - text: The best 100 among 100,000 points of d = 768, the faster peer's time over ours
        <<: &flat {study: search_scaling, of: [FAISS, torch], over: flashkernels, at_least: 1}
        at: {vectors: clusters, d: 768, m: 1000, k: 100}
      - text: The same at d = 128 and 768, for k = 1 and 100, one query and 1,000, index and matcher
        <<: *flat
        at: {vectors: clusters, k: [1, 100]}
        over: [flashkernels, "flashkernels, matcher"]
      - text: GKR on a new trace of 2^25 cells, torch's time over ours
        study: gkr_scaling
        at: {log_cells: 25, tables: 32, chunk: 1024, points: 1}
        of: torch int64
        over: flashkernels, new trace
        at_least: 15
      - text: The LogUp stage on 4M fractions, the torch prover's time over ours
        study: gkr_logup
        at: {share: 0.03125}
        of: torch int64
        over: flashkernels
        at_least: 10
      - text: 2^24 products in the extension, the time of int64 torch over ours
        <<: *products
        of: torch int64
        over: flashkernels
        at_least: 10
      - text: The same with torch in blocks that fit the cache
        <<: *products
        of: torch int64, in blocks
        over: flashkernels
        at_least: 1
      - text: 256 densities of 512 points, batched torch's time over ours
        <<: *batch
        at_least: 2
      - <<: *read_all
        headline: null

  - name: flashkernels on any device
    ours: true
    claims:
      - text: SD-KDE's 99th-percentile error of the log-density
        study: kde_runtime
        column: error_p99
        at_most: 0.0002
      - text: On a skewed density, the MISE at Silverman's bandwidth over that at "isj"
        study: kde_oracle
        column: metric_ise
        at: {d: 1, n: 4000}
        of: KDE
        over: KDE, isj
        at_least: 5
      - text: The share of voxels that get another atom than float64's
        study: matching_scaling
        column: error_share
        at_most: 0
      - text: The share of queries that get other neighbours than float64's
        study: search_scaling
        column: error_share
        at_most: 0
      - text: The share of matches that our groups change
        study: matching_groups
        column: metric_changed
        at_most: 0
      - text: 131,072 atoms at a noise of 1/100, the exhaustive search's time over the grouped one's
        <<: &groups {study: matching_groups, of: "flashkernels, exhaustive", over: flashkernels}
        at: {atoms: 131072, noise: 0.01}
        at_least: 10
      - text: The same at a noise of 1/20
        <<: *groups
        at: {atoms: 131072, noise: 0.05}
        at_least: 5
      - text: On pure noise, the grouped search's time over the exhaustive one's
        study: matching_groups
        at: {atoms: 131072, noise: 1000}
        over: flashkernels, exhaustive
        at_most: 1.2
      - text: The share of GKR columns that differ from the definition
        study: gkr_eval
        column: error_share
        at_most: 0
      - text: The share of our LogUp proofs that are rejected, or that open to other values
        study: gkr_logup
        column: error_share
        at_most: 0
      - text: to_dict without offsets, TorchRec's time over ours
        study: to_dict_offsets
        at: {read: none, keys: [100, 1000], batch: 4096, strides: fixed, weighted: false}
        of: TorchRec, no offsets
        over: flashkernels, no offsets
        at_least: 8
      - text: Embedding bags at three shapes, the time of TorchRec's module over ours
        <<: *bags
        of: TorchRec
        over: flashkernels
        at_least: 1
      - text: There, our time over that of fbgemm's kernel
        <<: *bags
        of: flashkernels
        over: fbgemm
        at_most: 1.2
