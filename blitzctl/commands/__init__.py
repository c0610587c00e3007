"""The subcommands. None imports grpc until it runs."""
