source: phantom  # synthetic images
