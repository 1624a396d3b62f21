"""Worked examples of the public interface."""
