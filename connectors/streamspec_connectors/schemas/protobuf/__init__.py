"""Read Protobuf with Google's library, from schemas that are known only at run time."""
