"""The committed feature tables and the tables published in the papers."""
