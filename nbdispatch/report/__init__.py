"""Stats as text, HTML and plots."""
