"""Families of networks. Each is a world model and a policy, with its settings, in a folder."""
