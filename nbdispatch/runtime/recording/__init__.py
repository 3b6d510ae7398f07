"""Recording programs from what the hooks report, and replaying them through the hooks."""
