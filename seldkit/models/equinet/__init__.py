"""equinet, the default model, whose output rotates with its input. docs/models.md explains the design."""
