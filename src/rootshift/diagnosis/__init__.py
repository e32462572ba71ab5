"""The verdict on a shift: its size, its place, its causes and their cost."""
