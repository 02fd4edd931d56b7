"""Alembic migrations. They change tables, and never an event's bytes."""
