"""Metrics, tables and plots. Reads run folders and needs no JAX."""
