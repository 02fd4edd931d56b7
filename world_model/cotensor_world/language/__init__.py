"""The region language: `parser` reads `compute`, `functions` is its library, `builder` types and shapes the graph."""
