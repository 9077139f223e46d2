"""Apache Kafka as a source and as a sink.

`address` and `selection` parse the user's options, and can be imported without the kafka extra.
"""
