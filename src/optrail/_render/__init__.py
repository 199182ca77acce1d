"""Records to text, Markdown, JSON, HTML and SVG. Nothing here imports torch."""
