"""The intermediate representation that every backend reads."""
