"""The gRPC services. Each validates, calls and converts."""
