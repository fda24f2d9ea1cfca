"""The rdzv server: a core of rules, a journal under it, and gRPC and HTTP in front."""
