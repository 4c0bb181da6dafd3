"""Turns the directives that dask-jobqueue would write into a request's options.

Those that a request has a field for become that field, so that they count against a queue's limits
and the last one wins. The others go to the scheduler as they are.
"""
