"""Version 1 of the protocol. The .proto files are the source; the rest is generated."""
