"""Scripts that rebuild the committed tables and the shipped model. They are not installed."""
