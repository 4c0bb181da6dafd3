"""The commands that the server adds to the command line."""
