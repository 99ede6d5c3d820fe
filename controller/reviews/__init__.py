"""Plans on pull requests, and the rollout that follows a merge."""

from controller.reviews.reviews import Reviews

__all__ = ["Reviews"]
