"""Answer predictions over HTTP, from the latest snapshot. Needs the serve extra."""
