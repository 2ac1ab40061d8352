# The runs that are part of the repository, and their scales. Nothing writes their results.
committed: {reference: paper, reference-cpu: cpu}
# Imported once, for all the studies of a Snakemake run. None may start CUDA.
shared_imports: [numba, triton, scipy.ndimage, sklearn.ensemble, sklearn.neighbors]
