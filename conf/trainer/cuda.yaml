# This preset has not been run on a GPU yet. See docs/speed.md.
accelerator: cuda
precision: mixed  # bfloat16 if the GPU supports it, else float16
compile: auto  # CUDA graphs, if the GPU and the platform support them
