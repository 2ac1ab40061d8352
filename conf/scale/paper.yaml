name: paper
device: cuda
seconds_per_method: 0.25
seconds_per_call: 8
