"""What rewritten code calls: policies, the dispatcher and stats."""
