"""The loops that an elected leader runs to bring the world in line with the records."""
