"""The loop compiler: from the source of a loop and the types of its values to machine code."""
