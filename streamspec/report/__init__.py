"""A snapshot as one HTML page that works offline. Python computes, and `static/` draws."""
