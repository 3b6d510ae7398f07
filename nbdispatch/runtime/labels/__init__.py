"""Array work on the labelled arrays of pandas and xarray. Neither package is ever imported here."""
