"""The loop that turns manifests into clusters."""
