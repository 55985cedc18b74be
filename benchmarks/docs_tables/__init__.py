"""Generation of the tables in README.md and docs/ from the result files."""
