"""Gradients in reverse mode: a tape, and a table of rules."""
