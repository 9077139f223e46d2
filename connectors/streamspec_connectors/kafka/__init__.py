"""Apache Kafka as a source and as a sink. All but `address` and `selection` need the extra."""
