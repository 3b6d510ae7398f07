"""The places where array work can run."""
