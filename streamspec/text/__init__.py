"""What is known about natural language: tokens, function words and junk tokens."""
