"""Statistical analyses that turn tables into facts. The subpackages do not import each other."""
