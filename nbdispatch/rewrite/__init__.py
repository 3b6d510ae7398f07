"""Turns the source of cells and functions into source that calls the runtime."""
