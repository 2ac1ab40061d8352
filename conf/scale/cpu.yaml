name: cpu
device: cpu
seconds_per_method: 0.5
seconds_per_call: 5
