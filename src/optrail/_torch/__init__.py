"""What is read from torch and executorch, their private APIs included."""
