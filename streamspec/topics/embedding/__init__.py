"""Topics of texts from their sentence embeddings."""
