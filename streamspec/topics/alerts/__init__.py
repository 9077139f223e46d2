"""The fast state of a topic model: `window` tests each document, and `monitor` raises alerts."""
