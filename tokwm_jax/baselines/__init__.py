"""The agents that the method is compared with. Each is written from CORA's description of it."""
