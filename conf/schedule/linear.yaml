name: linear  # linear warmup for 10% of the steps, then linear decay to zero
