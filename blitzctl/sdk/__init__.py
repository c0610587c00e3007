"""The Python API. Each operation is written once, as a plan that either client carries out."""
