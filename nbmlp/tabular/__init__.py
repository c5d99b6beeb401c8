"""Bagged MLPs for raw tables: reading columns, encoding them, and the members' recipe."""
