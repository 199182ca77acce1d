"""What a compiled model takes on the chip: at worst, and layer by layer."""
