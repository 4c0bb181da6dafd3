"""Objects that a program keeps open: registrations, owned workers and callbacks."""
