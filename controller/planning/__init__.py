"""Pure decisions: state in, tasks and conditions out."""
