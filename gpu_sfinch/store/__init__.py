"""What is kept on disk: saved streams and journals, written all at once or not at all."""
