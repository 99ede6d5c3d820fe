from hypothesis import HealthCheck, settings


def seeded(examples):
    """The same examples in every run, and no limit of time, which a busy machine would pass."""
    return settings(
        derandomize=True, max_examples=examples, deadline=None, suppress_health_check=[HealthCheck.too_slow]
    )
