"""What things are: manifests, settings, records and status. No side effects."""
