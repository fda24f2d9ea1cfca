"""Real servers, etcd and clients under seeded faults. See docs/failover.md."""
