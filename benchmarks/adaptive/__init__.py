"""The adaptive limit in a seeded simulation, and on a real PostgreSQL."""
