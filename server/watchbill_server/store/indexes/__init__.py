"""Views of the cached tables, which are updated as their rows change."""
