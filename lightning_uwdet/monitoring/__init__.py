"""A service that watches a fish farm's cages, and keeps every record until a broker has taken it. No torch."""
