"""Topics that last for runs of tokens, of which there may be more than there are words."""
