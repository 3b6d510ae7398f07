"""The ops that nbdispatch knows, and how NumPy types and binds them."""
