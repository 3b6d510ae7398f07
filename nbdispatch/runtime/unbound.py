"""What compiled loops hand over for a variable that holds nothing."""

UNBOUND = object()
