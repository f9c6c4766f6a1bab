"""Helpers that are not specific to SELD: files, threads, seeds, arrays and terminal text."""
