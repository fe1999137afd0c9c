"""The command-line interface: parses arguments, calls one command and returns an exit status."""
