"""Features in files."""
