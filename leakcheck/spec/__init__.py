"""The spec: the user's configuration, with its loading and validation."""
