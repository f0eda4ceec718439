# Fuzzers for the parsers and the builder.
