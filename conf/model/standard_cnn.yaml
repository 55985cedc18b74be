architecture: standard_cnn
