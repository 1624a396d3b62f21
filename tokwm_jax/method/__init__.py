"""The paper: losses, imagination, pretraining and the online agent."""
