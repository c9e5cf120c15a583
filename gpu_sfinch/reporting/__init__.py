"""A page that shows the groups, and works offline."""
