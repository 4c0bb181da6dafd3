"""Who is in each app."""
