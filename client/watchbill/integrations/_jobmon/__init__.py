"""Jobmon's plug-in classes: one for the workflow's program, its distributor and its workers."""
