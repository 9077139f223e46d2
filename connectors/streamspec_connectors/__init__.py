"""Connect streamspec to files, iterables, Apache Kafka and Apache Spark."""
