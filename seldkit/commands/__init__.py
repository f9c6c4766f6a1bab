"""One module for each command, named after its Python function. Each finds inputs, plans outputs and does the work."""
