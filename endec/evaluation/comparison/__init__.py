"""Statistical comparison of the predictions of several runs."""
