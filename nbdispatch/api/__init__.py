"""The functions that join the runtime and the rewriter for users."""
