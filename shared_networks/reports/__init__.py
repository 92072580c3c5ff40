"""Render HTML, Markdown, LaTeX and images from results that other packages computed."""
