"""Pure functions of arrays. Each takes its array library and device from its inputs.

Randomness is drawn on the host and passed in, so a seed means the same on every device.
"""
