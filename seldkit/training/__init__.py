"""Recipes, batches, the training step, the loop and validation."""
