"""The pretrained AudioSet encoder, and the model that classifies located sources with it."""
