"""Patterns that cover the whole image: their operators, captures and decoders."""
