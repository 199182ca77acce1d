"""One module a command. Each imports its API late, so that the others stay quick."""
