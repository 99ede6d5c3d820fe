"""The code that touches the outside."""
