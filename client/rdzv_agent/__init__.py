"""The sidecar: TCPStore's protocol on loopback, and one member stream for the whole node."""
