"""The wire contract of rdzv, and the few helpers that both of its ends need."""
