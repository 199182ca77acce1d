"""Plain blocks to text, Markdown and HTML. It knows no record."""
