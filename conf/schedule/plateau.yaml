name: plateau  # halves the learning rate after five epochs without a lower validation loss
