"""The front end is installed as data, under share/jupyter/labextensions."""
