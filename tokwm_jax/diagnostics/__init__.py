"""What the trained parts have learned."""
