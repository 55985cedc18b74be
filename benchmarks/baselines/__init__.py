"""The implementations that the benchmarks compare, each of which runs in a separate process.

The Keras and inference runtime scripts run in virtual environments without endec or torch. The TensorFlow 2.13
environment uses Python 3.11, so the Keras scripts and `workload` must remain compatible with that version.
"""
