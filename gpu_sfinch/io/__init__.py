"""Users' files: tables in, labels out."""
