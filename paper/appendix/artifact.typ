#import sys.inputs.bench: facts, studies

= Artifact

*Needs.* Linux, Python 3.11 or later, and make. A GPU is optional, and must be NVIDIA's with compute
capability 8.0 or more. No data is downloaded apart from the Python packages. The licence is MIT.

*Steps.* In a clone, the first of these commands creates `.venv`, which holds the last four.

```
make reference-papers                 # typeset the committed results; needs no GPU
make reproduce                        # measure this machine, and print the claims
flashkernels verify                   # measure only what our claims need
flashkernels doctor                   # devices, versions and missing peers
flashkernels compare reference paper  # or: compare reference-cpu cpu
snakemake --report                    # every figure on one HTML page
```

Snakemake runs each study through Hydra and stores its rows as parquet, from which every number here is
made. A run that is interrupted resumes at the point that it reached. Each row lists the files and
packages that produced it, so a result that is older than its code is marked stale. `EXPERIMENTS.md` gives
each figure's command, run time and expected outcome, and `conf/claims.yaml` the checks of @claims.

#let distinct(key) = studies.map(study => facts(study).at(key)).dedup()
#let notable = (
  "python", "torch", "triton", "numba", "numpy", "scikit-learn", "pykeops", "flash-sd-kde",
  "flash-sinkhorn", "kdepy", "torchsim", "flash-kmeans", "flashlib", "faiss-cpu", "pykdtree",
  "torchrec", "fbgemm-gpu", "fbgemm-gpu-cpu",
)
#let packages = distinct("versions").join().pairs().filter(
  ((name, _)) => lower(name).replace("_", "-") in notable,
)
*This run.* It has #studies.len() studies, measured on #distinct("device").join("; ") with
#packages.filter(pair => pair.last() != none).map(pair => pair.join(" ")).join(", ", last: " and ").
