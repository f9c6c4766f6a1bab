"""Figures of recordings, training runs and scores."""
