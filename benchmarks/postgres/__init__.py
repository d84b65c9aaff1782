"""An adaptive limit in front of a real PostgreSQL."""
