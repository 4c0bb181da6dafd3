"""Generates docs/reference from the source. Each public function of a module writes one page."""
