"""One file per stage, each with the signature `run(job: Job) -> None`."""
