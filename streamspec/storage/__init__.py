"""The versioned file format."""
