"""Decides whether a request can run, and gives its nodes jobs or warm slots."""
