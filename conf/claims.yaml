# What our paper says, and the published claims that the studies repeat.
# docs/claims.md describes the keys and the verdicts.
losses:
  # These time a part of the work, as a limit for ours, and give no answer.
  not_peers: [one product, plain read, memory traffic, exp2 alone, product alone]
  # Where the paper counts our preparation in a win, it counts in a loss too.
  also_ours: ["flashkernels, new matcher", "flashkernels, new trace"]
  # We wrote these peers, and every figure, table and sentence that shows one says so.
  our_peers:
    attention: our use of fused attention
    PyKeOps, block-sparse: our block-sparse PyKeOps program
    torch: our plain torch program
    torch.compile: our program under torch.compile
    torch, stored: our torch program that stores all pairs
    torch, two passes: our two-pass torch program
    torch, joined: our joined embedding bag in torch
    torch max: our torch program with max
    torch topk: our torch program with topk
    torch float32: our torch program in float32
    torch TF32: our torch program in TF32
    torch bf16: our torch program in bfloat16
    torch int64: our own version in int64 torch
    torch int64, in blocks: our own blocked version in int64 torch
    per-table dot: our version of SP1's dot products
    folding: our version of SP1's folding

sources:
  # `flashkernels verify` measures all of a device's in minutes, so each names its points and peers.
  # A bound lies far enough from the committed figure for another machine of the same kind to meet
  # it. Those with a `headline` make the README's table, a loss like a win.
  - name: flashkernels
    ours: true
    device: cuda
    claims:
      - name: kde-speed
        text: >-
          On a GPU, we debias 1M points in 16 dimensions at least 1.5 times as fast as fused
          attention and tuned flash-sd-kde, which are both less accurate
        headline: Debiased density of 1M points in 16 dimensions
        study: kde_runtime
        at: {d: 16, n: 1048576}
        of: [attention, flash-sd-kde tuned]
        over: flashkernels
        at_least: 1.5
      - name: kde-accurate-peers
        text: >-
          On a GPU, we debias 32,768 points in 16 dimensions at least 3 times as fast as
          flash-sd-kde's exact mode, the fastest peer that is as accurate as our contract
        study: kde_runtime
        at: {d: 16, n: 32768}
        of: flash-sd-kde exact
        over: flashkernels
        at_least: 3
      - name: kde-many-dimensions
        text: >-
          On a GPU, debiasing 131,072 points in 128 dimensions takes us at most 3.5 times as long as
          it takes inexact fused attention
        headline: Debiased density of 131,072 points in 128 dimensions
        study: kde_dimension
        at: {estimator: sd_kde, n: 131072, d: 128}
        of: flashkernels
        over: attention
        at_most: 3.5
      - name: kde-skipping
        text: >-
          On a GPU, skipping far pairs makes our densities of pixels, patches and clusters at least
          4 times as fast as our sum over all pairs, in the geometric mean
        study: kde_real_data
        at: {samples: [pixels, patches, clusters], estimate: gaussian}
        of: flashkernels, exhaustive
        over: flashkernels
        across: geomean
        at_least: 4
      - name: kde-towns
        text: >-
          On a GPU, we find the density at each of 1M points in towns on a map at least as fast as
          our block-sparse PyKeOps program, which also skips far pairs
        headline: Density of 1M points in towns on a map
        study: kde_real_data
        at: {samples: towns, queries: samples, estimate: gaussian, n: 1048576}
        of: PyKeOps, block-sparse
        over: flashkernels
        at_least: 1
      - name: kde-error
        text: >-
          On shifted data and at far queries, the 99th percentile of our error in the debiased
          log-density is at most 0.0002
        device: any
        study: kde_accuracy
        at: {inputs: [shifted, tails]}
        of: flashkernels
        column: error_p99
        at_most: 0.0002
      - name: bound-holds
        text: >-
          On towns and image patches, the error bound of a density's or a search's first pass, over
          the true error, is at least 1 for every query that is checked
        device: any
        study: second_pass
        at: {samples: [towns, patches]}
        of: flashkernels
        column: metric_bound_least
        at_least: 1
      - name: kde-cpu
        text: >-
          On a CPU, we debias 16,384 points in 16 dimensions at least 1.3 times as fast as attention
          and blocked torch
        device: cpu
        study: kde_runtime
        at: {d: 16, n: 16384}
        of: [attention, torch]
        over: flashkernels
        at_least: 1.3
      - name: kde-sklearn
        text: >-
          On a CPU, our KernelDensity finds the Gaussian density of 100,000 cities at least 10 times
          as fast as scikit-learn's, with both in float64 and the fit included
        note: With a compact kernel, which suits scikit-learn's tree better, our lead can be less.
        device: cpu
        study: kde_real_data
        at: {samples: cities, estimate: gaussian, queries: samples}
        of: scikit-learn
        over: KernelDensity
        at_least: 10
      - name: kde-estimator
        text: >-
          On a CPU, our KernelDensity finds the density of 100,000 cities in float64, with its fit,
          at least 1.5 times as fast as our block-sparse PyKeOps program does in float32
        headline: KernelDensity of 100,000 cities, with its fit
        device: cpu
        study: kde_real_data
        at: {samples: cities, estimate: gaussian, queries: samples}
        of: PyKeOps, block-sparse
        over: KernelDensity
        at_least: 1.5
      - name: kde-cities
        text: >-
          On a CPU, we find the density at each of 100,000 cities at least twice as fast as our
          block-sparse PyKeOps program, which also skips far pairs
        device: cpu
        study: kde_real_data
        at: {samples: cities, estimate: gaussian, queries: samples}
        of: PyKeOps, block-sparse
        over: flashkernels
        at_least: 2
      - name: search-speed
        text: >-
          On a GPU, a built index finds the 100 nearest of 1M points in 768 dimensions, for 8,192
          queries, at least 1.5 times as fast as flashlib and as our two torch programs, of which
          the faster makes a float16 pass and a float32 one
        headline: 100 nearest of 1M points in 768 dimensions, 8,192 queries
        study: search_scaling
        at: &search {vectors: clusters, metric: euclidean, d: 768, m: 8192, k: 100}
        of: ["torch, two passes", flashlib, torch]
        over: flashkernels
        at_least: 1.5
      - name: search-product
        text: >-
          On a GPU, our search for the 100 nearest of 1M points in 768 dimensions takes at most
          1.4 times as long as one float16 product of all pairs, which selects nothing
        study: search_scaling
        at: *search
        of: flashkernels
        over: one product
        at_most: 1.4
      - name: search-exact
        text: >-
          Our search for the best 100 in 768 dimensions returns float64's neighbours for every query
          that is checked
        device: any
        study: search_scaling
        at: {vectors: clusters, d: 768, k: 100}
        of: flashkernels
        column: error_share
        at_most: 0
      - name: search-cloud
        text: >-
          On a GPU, we find the 16 nearest to each of 1M uniform points in 3 dimensions, with the
          build, at least twice as fast as our block-sparse PyKeOps program and as two k-d trees on
          the host
        headline: 16 nearest to each of 1M uniform points in 3 dimensions, with the build
        study: search_scaling
        at: {vectors: uniform, d: 3, by: k, n: 1048576}
        of: ["PyKeOps, block-sparse", cKDTree, pykdtree]
        over: flashkernels
        at_least: 2
      - name: search-cloud-cpu
        text: >-
          On a CPU, we find the 16 nearest to each of 150,000 uniform points in 3 dimensions, with
          the build, at least 1.3 times as fast as the k-d trees of SciPy and pykdtree
        headline: 16 nearest to each of 150,000 uniform points in 3 dimensions, with the build
        device: cpu
        study: search_scaling
        at: {vectors: uniform, d: 3, by: k, n: 150000}
        of: [cKDTree, pykdtree]
        over: flashkernels
        at_least: 1.3
      - name: match-speed
        text: >-
          On a GPU, matching 16.8M voxels to 1,360 signals takes us at most 1.2 times as long as it
          takes the inexact flash-kmeans or PyKeOps, with the dictionary's preparation included
        headline: Matching 16.8M MRI voxels to a dictionary of 1,360 signals
        study: topk_vs_max
        at: {voxels: 16777216, k: 1}
        of: flashkernels, new matcher
        over: [flash-kmeans, PyKeOps]
        at_most: 1.2
      - name: match-long-signals
        text: >-
          On a GPU, matching signals of length 1,000 takes us at most 4 times as long as it takes
          the inexact flash-kmeans in the faster of TF32 and float16, with the dictionary's
          preparation included
        headline: Matching 262,144 voxels to 1,360 signals of length 1,000
        study: matching_scaling
        at: {kind: real, atoms: 1360, rank: 1000}
        of: flashkernels, new matcher
        over: flash-kmeans
        at_most: 4
      - name: match-exact
        text: Our matcher picks float64's best of 1,360 signals for every voxel that is checked
        device: any
        study: topk_vs_max
        at: {k: 1}
        of: flashkernels
        column: error_share
        at_most: 0
      - name: gkr-speed
        text: >-
          On a GPU, we check and evaluate every column of a prover's new trace at least 1.3 times as
          fast as our version of SP1's per-table dot products
        headline: Evaluating every column of a prover's new trace
        study: gkr_eval
        at: {layout: core, share: 1.0}
        of: per-table dot
        over: flashkernels, new trace
        at_least: 1.3
      - name: gkr-exact
        text: Every column of a core-like trace that we evaluate equals its definition, bit for bit
        device: any
        study: gkr_eval
        at: {layout: core}
        of: flashkernels, new trace
        column: error_share
        at_most: 0
      - name: logup-speed
        text: >-
          On a GPU, we prove a shard's 128M lookups with LogUp at least 25 times as fast as our own
          prover in int64 torch, which gives the same proof
        headline: Proving a shard's 128M lookups with LogUp
        study: gkr_logup
        at: {share: 1.0}
        of: torch int64
        over: flashkernels
        at_least: 25
      - name: jagged-speed
        text: >-
          We split a batch into 1,000 sparse features and read them all at least 1.3 times as fast
          as TorchRec at its default settings
        note: TorchRec has fbgemm's CPU build, and this path calls no fbgemm kernel.
        headline: Splitting a batch into 1,000 sparse features and reading them
        device: any
        study: to_dict_offsets
        at: {read: all, keys: 1000, batch: 4096, strides: fixed}
        of: TorchRec
        over: flashkernels
        at_least: 1.3
      - name: bags-speed
        text: >-
          On a GPU, we pool the embeddings of 26, 100 and 1,000 keys at least as fast as the faster
          of TorchRec and our joined embedding bag in torch, in the geometric mean
        study: embedding_bags
        at: {task: forward, source: generated, skew: 0.0, keys: [26, 100, 1000]}
        of: [TorchRec, "torch, joined"]
        over: flashkernels
        across: geomean
        at_least: 1
      - name: bags-training
        text: >-
          On a GPU, a small DLRM's training step takes at most 1.3 times as long with our bags as
          with our joined embedding bag in torch
        headline: A DLRM's training step with 26 embedding tables
        study: embedding_bags
        at: {task: training}
        of: flashkernels
        over: torch, joined
        at_most: 1.3

  # A published speed-up holds if we find three quarters of it or more, since the hardware differs.
  - name: Flash-SD-KDE
    hardware: RTX A6000
    device: cuda
    tolerance: 0.25
    claims:
      - name: sd-kde-over-sklearn
        text: >-
          Flash-SD-KDE debiases 32,768 points in 16 dimensions 3,340 times as fast as scikit-learn
          (2.4 against 8,017 ms)
        <<: &published {study: kde_runtime, at: {d: 16, n: 32768}, over: flash-sd-kde}
        of: scikit-learn
        at_least: 3340
        note: With scikit-learn's leaf size tuned, and rtol = 1e-4.
      - name: sd-kde-over-torch
        text: >-
          Flash-SD-KDE debiases 32,768 points in 16 dimensions 47.2 times as fast as eager torch
          (2.4 against 113.3 ms)
        <<: *published
        of: torch
        at_least: 47.2
        stand_in: true
        note: The torch baseline is our own.
      - name: sd-kde-over-compile
        text: >-
          Flash-SD-KDE debiases 32,768 points in 16 dimensions 14.3 times as fast as torch.compile
          (2.4 against 34.3 ms)
        <<: *published
        of: torch.compile
        at_least: 14.3
        stand_in: true
        note: >-
          The torch baseline is our own. The authors' neurips26 branch says that the 34.3 ms
          included recompiling, and gives about 25.6 ms, or 10.7 times.
      - name: sd-kde-over-keops
        text: >-
          Flash-SD-KDE debiases 32,768 points in 16 dimensions 9.04 times as fast as PyKeOps (2.4
          against 21.7 ms)
        <<: *published
        of: PyKeOps
        at_least: 9.04
      - name: sd-kde-fastest
        text: >-
          In 16 dimensions, Flash-SD-KDE is faster than scikit-learn, torch, torch.compile and
          PyKeOps at every size from 2,048 points
        <<: *published
        at: {d: 16}
        of: [scikit-learn, torch, torch.compile, PyKeOps]
        at_least: 1
        tolerance: 0
      - name: sd-kde-growth
        text: >-
          Flash-SD-KDE takes at most 958 times as long for 1M points as for 32,768 (2.3 s against
          2.4 ms)
        <<: *published
        at: {d: 16, n: 1048576}
        of: flash-sd-kde
        over_at: {n: 32768}
        at_most: 958
        note: This shows only that the time grows no faster than the work.
      - name: sd-kde-queries
        text: >-
          Flash-SD-KDE takes at most 1.44 times as long for 16,384 queries as for 4 (2.75 against
          1.91 ms)
        study: kde_queries
        at: {n: 32768, m: 16384}
        of: flash-sd-kde tuned
        over: flash-sd-kde tuned
        over_at: {m: 4}
        at_most: 1.44
      - name: tensor-cores
        text: Tensor cores make SD-KDE of 32,768 points 4.9 times as fast
        study: kde_utilisation
        at: {d: 16, n: 32768}
        of: flashkernels, no tensor cores
        over: flashkernels
        at_least: 4.9
        stand_in: true
        note: We measure this on our kernels.
      - name: streaming-time
        text: Storing no matrix of pairs makes SD-KDE of 65,536 points 55.7 times as fast
        <<: &stored
          {study: kde_utilisation, at: {d: 16, n: 65536}, of: "torch, stored", over: flashkernels}
        at_least: 55.7
        stand_in: true
        note: We measure this on our kernels.
      - name: streaming-memory
        text: >-
          With stored matrices of pairs, SD-KDE of 65,536 points needs 1,025 times the memory
          (16,400 against 16 MB)
        <<: *stored
        column: peak_bytes
        at_least: 1025
        stand_in: true
        note: We measure this on our kernels.
      - name: score-share
        text: The score pass takes 90% to 95% of SD-KDE's time
        study: kde_utilisation
        at: {d: 16, n: 131072}
        of: flashkernels, score pass
        over: flashkernels
        at_least: 0.9
        at_most: 0.95
        tolerance: 0.05
        stand_in: true
        note: We measure this on our kernels.
      - name: sd-kde-operations
        text: SD-KDE takes (4 d + 12 + d/4 + 1.5) n^2 operations
        note: A convention, which kde_utilisation adopts.
      - name: sd-kde-mise-1d
        text: >-
          In one dimension, SD-KDE has a lower mean integrated squared error (MISE) than KDE, from
          128 to 4,096 samples
        <<: &oracle {study: kde_oracle, device: any, column: metric_ise, at_least: 1, tolerance: 0}
        at: &peaks {d: 1, factor: 1, n: [128, 256, 512, 1024, 2048, 4096]}
        of: KDE
        over: SD-KDE
        note: At Silverman's bandwidth. At much narrower ones, KDE wins.
      - name: laplace-mise-1d
        text: >-
          In one dimension, the Laplace correction has a lower MISE than KDE, from 128 to 4,096
          samples
        <<: *oracle
        at: *peaks
        of: KDE
        over: Laplace, fused
        note: At Silverman's bandwidth.
      - name: fusing-error
        text: >-
          In one dimension, fusing the Laplace correction does not raise its mean integrated
          absolute error (MIAE)
        <<: *oracle
        at: *peaks
        of: Laplace, fused
        over: Laplace, unfused
        column: metric_iae
        at_most: 1
        tolerance: 0.001
      - name: fusing-time
        text: In one dimension, Flash-SD-KDE's Laplace correction is faster fused than unfused
        study: kde_laplace
        at: {d: 1}
        of: flash-sd-kde, unfused
        over: flash-sd-kde
        at_least: 1
        tolerance: 0
      - name: laplace-mise-16d
        text: >-
          In 16 dimensions, the Laplace correction has a lower MISE than KDE and SD-KDE, from 3,000
          to 1M samples
        <<: *oracle
        at: {d: 16, factor: 1}
        of: [KDE, SD-KDE]
        over: Laplace, fused
        note: At Silverman's bandwidth, on our draw of the mixture.
      - name: sd-kde-miae-16d
        text: In 16 dimensions, SD-KDE has a lower MIAE than KDE and the Laplace correction
        <<: *oracle
        at: {d: 16, factor: 1}
        of: [KDE, "Laplace, fused"]
        over: SD-KDE
        column: metric_iae
        note: At Silverman's bandwidth, on our draw of the mixture.
      - name: shuttle-outliers
        text: >-
          The 14.7% of the Shuttle data that SD-KDE finds least dense holds 91.8% of its outliers
          (807 of 879)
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
      - name: max-over-topk
        text: >-
          Dictionary matching in torch is 3.16 times as fast with max as with topk (1.9 against 6.0
          s)
        <<: &volume {study: topk_vs_max, at: {voxels: 16777216, k: 1}}
        of: torch topk
        over: torch max
        at_least: 3.16
      - name: max-like-topk
        text: In dictionary matching, max and topk pick the same atom for every voxel
        study: topk_vs_max
        device: any
        at: {k: 1}
        of: torch max
        column: metric_unlike_topk
        at_most: 0
        tolerance: 0
        note: They can differ only at exact ties of float32 scores.
      - name: topk-share
        text: In dictionary matching with topk, topk takes 77% of the time
        <<: *volume
        of: torch topk
        column: metric_reduction_share
        at_least: 0.77
        at_most: 0.77
      - name: abs-share
        text: In dictionary matching with max, the scores' magnitudes take 49% of the time
        <<: *volume
        of: torch max
        column: metric_abs_share
        at_least: 0.49
        at_most: 0.49
      - name: max-share
        text: In dictionary matching with max, max takes 26% of the time
        <<: *volume
        of: torch max
        column: metric_reduction_share
        at_least: 0.26
        at_most: 0.26
      - name: product-share
        text: In dictionary matching with max, the matrix product takes 22% of the time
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
      - name: dot-over-folding
        text: >-
          Dot products evaluate a trace's columns 5 times as fast as folding (3 against 15 to 17 ms)
        study: gkr_eval
        at: {layout: core, share: 1.0}
        of: folding
        over: per-table dot
        at_least: 5
        stand_in: true
        note: We time our own versions of the two methods.

  - name: TorchRec, pull request 3503
    hardware: not stated
    claims:
      - name: skipping-offsets
        text: TorchRec's to_dict is faster if it skips the offsets
        study: to_dict_offsets
        at: {read: none}
        of: TorchRec
        over: TorchRec, no offsets
        at_least: 1
        note: The source gives no figure.
