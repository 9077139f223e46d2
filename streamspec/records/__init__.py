"""From a decoded row to a typed record: fields, numbers and dates."""
