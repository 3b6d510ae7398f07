"""Keeping data on a device, unseen by the user's code."""
