devices: auto  # all GPUs; on a CPU, set the number of processes
