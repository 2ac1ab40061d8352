#import sys.inputs.bench: section

= Keyed jagged tensors

A recommendation model receives hundreds of sparse features in one `KeyedJaggedTensor`, and on every
step `to_dict` splits it by key. TorchRec's @torchrec pull request 3503 adds
`compute_offsets=False`, which skips each key's offsets. It claims a lower latency, and gives no
figure.

== Method

Most of the cost is Python's: up to four views and an object for each key. Our entries are handles
that make a view when it is read. Once more than a few have been read, the rest are made in one
call. The offsets of all keys, with fixed or variable strides, take one launch, at once or at the
first read. `permute` and `to_padded_dense` are Triton kernels on a GPU and Numba kernels on a CPU.

Rows have 0 to 8 ids. Both libraries keep what they compute, so each call that cuts by key gets a
fresh container, synced beforehand. Results are freed after the clock stops. To read a key is to fetch its values, lengths and offsets, and its weights if it
has any. TorchRec runs with fbgemm's CPU build, so on a GPU its methods that need fbgemm's kernels
have no time. Those that have one call no fbgemm kernel, and would be the same with its CUDA build.

#section(
  "to_dict_offsets",
  [`to_dict`],
  [
    Time, with each method's as a multiple of our `to_dict()`. On a GPU, the last column has each
    method's kernel launches, in the order of the columns.
  ],
  found => [
    The figure that matters to a model is for `to_dict()` and then reading every key. With a batch
    of #found.batch, TorchRec's time as a multiple of ours is #found.all (@to_dict_offsets-figure).
    For one key it is #found.one. For creation alone, with no offsets on either side, it is
    #found.creation.

    The published change's gain for TorchRec's creation is #found.published. Its gain when all
    offsets are then read is #found.published_all. The most kernel launches for reading all keys are
    #found.launches.
  ],
)

#section(
  "jagged_ops",
  [Other operations],
  [Time, with each peer's as a multiple of ours.],
  found => [
    @jagged_ops-figure times three operations on weighted features: a random permutation of the
    keys, padding all rows to a width of 8, and the forward pass of TorchRec's
    `EmbeddingBagCollection`, given either container. Plain torch does the same from the bare
    tensors. These figures are for #found.work. #found.standing
  ],
)
