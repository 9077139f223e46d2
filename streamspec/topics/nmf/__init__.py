"""Non-negative matrix factorisation, of counts or of real values, with or without gaps."""
