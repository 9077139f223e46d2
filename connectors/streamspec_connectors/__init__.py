"""Sources of records for the streamspec runner."""
