"""A .pte to firmware sources, and those run on an emulator."""
