"""The `init` command: infer a spec from files."""
