"""A gallery's rows, in a folder or in memory. docs/storage.md has the format, and a map of this package."""
