"""What the drivers of batch schedulers share. They work through the site's own commands."""
