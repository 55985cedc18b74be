"""Process-level services: devices, threads, logging, progress, the import allowlist and the disk cache."""
