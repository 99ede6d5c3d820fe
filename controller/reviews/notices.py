"""Our one comment on a pull request, and our status on a commit: each is written only if it would change.

What stands is learnt from the forge, so a restart posts nothing twice.
"""

import logging
import textwrap
from dataclasses import replace

from controller.clients.forges import Check, Comment, Forge, Refused
from controller.redaction import redact

log = logging.getLogger(__name__)

MARK = "<!-- keelwright -->"
PLAN_MARK = "<!-- keelwright: plan -->"
LONGEST_DESCRIPTION = 140  # GitHub's limit


class OwnComment:
    def __init__(self, forge: Forge, pull: int) -> None:
        self._forge = forge
        self._pull = pull
        self._standing: Comment | None = None
        self._known = False

    @property
    def exists(self) -> bool:
        return self._find() is not None

    def show_plan(self, plan: str) -> None:
        self._write(f"{MARK}\n{PLAN_MARK}\n\n{plan}")

    def show_rollout(self, rollout: str) -> None:
        """Above the plan, which stays as it was reviewed."""
        standing = self._find()
        plan = standing.body.partition(PLAN_MARK)[2] if standing else ""
        self._write(f"{MARK}\n\n{rollout}" + (f"\n\n---\n\n{PLAN_MARK}{plan}" if plan else ""))

    def _find(self) -> Comment | None:
        if not self._known:
            own = self._forge.own_comments(self._pull)
            self._standing = next((each for each in own if each.body.startswith(MARK)), None)
            self._known = True
        return self._standing

    def _write(self, body: str) -> None:
        standing, body = self._find(), body.strip()
        if standing and standing.body.strip() == body:
            return
        self._known = False  # a request whose answer is lost may still have landed
        if standing and self._edit(standing.id, body):
            self._standing = Comment(standing.id, body)
        else:
            self._standing = Comment(self._forge.add_comment(self._pull, body), body)
        self._known = True
        log.info("pull request %s: commented", self._pull)

    def _edit(self, comment: int, body: str) -> bool:
        try:
            self._forge.edit_comment(self._pull, comment, body)
        except Refused:
            if self._find():
                raise
            return False  # somebody has deleted it
        return True


class OwnCheck:
    def __init__(self, forge: Forge, commit: str, name: str, branch: str) -> None:
        self.commit = commit
        self._forge = forge
        self._name = name
        self._branch = branch
        self._standing: Check | None = None
        self._known = False

    @property
    def standing(self) -> Check | None:
        if not self._known:
            self._standing, self._known = self._forge.check(self.commit, self._name), True
        return self._standing

    def show(self, check: Check) -> None:
        # GitHub refuses characters that take four bytes.
        plain = "".join(char for char in redact(check.description) if ord(char) < 0x10000)
        check = replace(check, description=textwrap.shorten(plain, LONGEST_DESCRIPTION, placeholder=" …"))
        if check != self.standing:
            self._known = False
            self._forge.set_check(self.commit, self._name, check, self._branch)
            self._standing, self._known = check, True
