"""Finding recordings with their labels and formats, and dividing them into splits."""
