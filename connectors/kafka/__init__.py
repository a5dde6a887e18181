"""Access to Kafka topics. The only package that imports kafka-python."""
