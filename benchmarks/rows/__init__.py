"""One module a row, found by being here. Modules whose names start with `_` are helpers.

A row defines `measure(bench: Bench) -> Iterator[Figure]`, and cleans up after itself.
It may list in `NEEDS` the make targets that install what it needs.
"""
