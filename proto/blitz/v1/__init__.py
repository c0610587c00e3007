"""Version 1 of the gRPC API. `make proto` generates the modules from the .proto files."""
