"""One module per subcommand. Its docstring is the help text, and it defines three names.

`EXAMPLES` ends the help. `add_arguments` configures the subparser. `run_command` returns the exit status.
"""
