"""What a user has said about the topics: names, joins, hidden topics, stop words and seeds."""
