# The peers that may be missing, by their module. Before `flashkernels verify` measures anything, it
# names those that its claims need. In a method's name, * stands for any text.
faiss: {methods: [FAISS*], pip: ["faiss-cpu>=1.11"]}
fbgemm_gpu: {methods: [fbgemm*], pip: [--no-deps fbgemm-gpu-cpu]}
flash_kmeans: {methods: [flash-kmeans*], pip: [flash-kmeans==0.3.1]}
flash_sd_kde: {methods: [flash-sd-kde*], pip: [flash-sd-kde==0.1.0]}
flash_sinkhorn: {methods: [FlashSinkhorn*], pip: [flash-sinkhorn==0.4.1]}
flashlib: {methods: [flashlib*], pip: [flashlib==0.4.0]}
KDEpy: {methods: [KDEpy*], pip: ["kdepy>=1.1.12"]}
pykdtree: {methods: [pykdtree], pip: ["pykdtree>=1.4"]}
pykeops: {methods: [PyKeOps*], pip: ["pykeops>=2.3"]}
torchrec:
  methods: [TorchRec*]
  pip: [iopath pyre-extensions tensordict torchmetrics==1.0.3, --no-deps torchrec fbgemm-gpu-cpu]
torchsim: {methods: [torchsim*], pip: [torchsim==0.0.8]}
