"""Names, errors, files and versions: what every other part needs."""
