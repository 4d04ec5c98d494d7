"""One module a subcommand of `kernelviz`, each with `add_arguments(parser)` and `run(args)`."""
