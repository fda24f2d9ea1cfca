"""Rendezvous for frameworks other than torch. Each module imports its own framework."""
