"""The networks of Table 13."""
