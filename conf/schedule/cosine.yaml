name: cosine  # cosine annealing to zero
