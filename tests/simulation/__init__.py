"""The real core and the real client sessions, on a simulated clock, network and disk.

One seed is one schedule of launches, calls and faults. `python -m tests.simulation --seed N`
replays it with a transcript.
"""
