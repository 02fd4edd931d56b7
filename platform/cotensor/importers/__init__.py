"""Readers of other tools' files: `liberty` for cell libraries."""
