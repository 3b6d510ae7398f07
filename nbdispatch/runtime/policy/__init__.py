"""Which backend is asked for: policies, settings, pins and learned fallbacks."""
