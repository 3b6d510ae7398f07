"""What ran where, why, and at what cost."""
