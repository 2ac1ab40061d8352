#import sys.inputs.bench: section

= Column evaluation at the end of GKR

SP1’s prover @sp1 ends its LogUp-GKR stage by evaluating the multilinear extension of every trace
column $v$ at one point $z$:
$
  sum_i v_i "eq"_i, quad "eq"_i = product_k (z_k "if bit" n - 1 - k "of" i "is set, else" 1 - z_k).
$
The cells lie in a 31-bit prime field, and $z$ in its quartic extension. Its pull request 2754
reports that dot products with the eq table take about 3 ms a shard, where fixing one variable after
another took 15 to 17 ms. The GPU is not stated, so only that ratio can be compared.

== Method

The eq table is the outer product of a high table and a low one of 1,024 entries, so we store only
those two. A list of chunks of up to 1,024 cells covers every column of every table in one launch. On
a GPU, a chunk is read as 4,096 bytes and multiplied on the int8 tensor cores by the signed digits of
the low table, 16 columns for each point. No cell is reduced modulo $p$, and the sums are exact. Each
chunk's result is multiplied by its high entry, and a last launch adds up each column. A CPU sums
64-bit products in the same chunks.

The shards have random KoalaBear cells, in generated tables whose counts and sizes follow three of
SP1’s shards. Each call gets a new point, in host memory, with the fewest coordinates that cover
the tallest table. *Folding and the per-table dot product are
our own versions of SP1’s two methods, written from their description; they are not SP1’s binaries.*
On a GPU both are Triton kernels, and on a CPU folding is in Numba. The torch baseline is given our
eq table. A plain read of the same bytes is the limit. Every result is compared, bit for bit, with a
definition in integer torch.

#section(
  "gkr_eval",
  [Three shards],
  [Time for a shard, with each method's as a multiple of ours on a trace evaluated before.],
  found => [
    A prover evaluates each trace once. So the time that counts in @gkr_eval-figure is that for a
    _new trace_, which includes checking every cell and listing the chunks. As a multiple of it, the
    per-table dot products take #found.new_dot. It is #found.new_read a plain read's time.

    The evaluation alone, on a trace that has been evaluated before, takes #found.read the plain
    read's time. As multiples of that, folding takes #found.folding, and torch #found.torch\; the
    per-table products' multiple is #found.dot. Four points at once take #found.batch the time of
    one. Our figure for the published ratio, of folding to per-table dot products, is
    #found.published.
  ],
)

#section(
  "gkr_scaling",
  [Cells, tables, chunks and points],
  [Time, with each other method's as a multiple of ours.],
  found => [
    @gkr_scaling-figure varies one thing at a time, around #found.usual_cells cells in
    #found.usual_tables equal tables of 32 columns, on a trace that has been evaluated before. A method's share of the bandwidth is the plain
    read's time over its own. By cells, our share is #found.cells. By tables it is #found.tables, by
    chunk length #found.chunk, and by points #found.points.
  ],
)
