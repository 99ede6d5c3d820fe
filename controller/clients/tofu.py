"""Runs OpenTofu in one folder, and reads what it says.

Its output goes to a file, never a pipe: when the controller is killed, a broken pipe would end OpenTofu
before it had saved its state.
"""

import json
import os
import re
import subprocess
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from controller.clients.leash import Leash
from controller.errors import TemporaryError

PLAN = "saved.plan"
PARALLELISM = "-parallelism=20"
# How to reach the network. All else stays behind: above all the controller's own credentials.
INHERITED = re.compile(
    r"PATH|TMPDIR|(?i:(http|https|all|no)_proxy)|SSL_CERT_(FILE|DIR)|AWS_CA_BUNDLE|AWS_ENDPOINT_URL(_\w+)?"
)


def base_environment(home: Path) -> dict[str, str]:
    """With a `home` of its own, a provider finds none of the user's profiles either."""
    inherited = {name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)}
    return inherited | {"HOME": str(home), "TF_IN_AUTOMATION": "1", "CHECKPOINT_DISABLE": "1"}


@dataclass(frozen=True)
class Problem:
    message: str
    address: str | None = None

    def __str__(self) -> str:
        return f"{self.address}: {self.message}" if self.address else self.message


@dataclass(frozen=True)
class Plan:
    changes: dict[str, list[str]]  # actions by address, for all that would change
    existing: dict[str, dict[str, Any]]  # attributes by address, as just read; data sources too


class Tofu:
    def __init__(
        self,
        program: Path,
        folder: Path,
        environment: Mapping[str, str],
        leash: Leash,
        log: Callable[[str], None],
        working_on: Callable[[str, str], None],
    ) -> None:
        """`working_on` is given a resource's address and what is happening to it."""
        self.folder = folder
        self._program = program
        self._environment = base_environment(folder) | dict(environment)
        self._leash = leash
        self._log = log
        self._working_on = working_on

    def plan(self) -> list[Problem]:
        """Save a plan. One with problems is saved too, as far as it got, but cannot be applied."""
        (self.folder / PLAN).unlink(missing_ok=True)
        return self._converse("plan", f"-out={PLAN}")

    def read_plan(self) -> Plan:
        output = self.folder / "plan.json"
        if self._run(["show", "-json", PLAN], output, lambda: None):
            raise TemporaryError(f"OpenTofu cannot show its plan: {output.read_text()[-1000:]}")
        shown = json.loads(next(line for line in output.read_text().splitlines() if line.startswith("{")))
        prior = shown.get("prior_state", {}).get("values", {}).get("root_module", {})
        return Plan(
            changes={
                change["address"]: change["change"]["actions"]
                for change in shown.get("resource_changes", [])
                if change["change"]["actions"] not in (["no-op"], ["read"])
            },
            existing={item["address"]: item["values"] for item in prior.get("resources", [])},
        )

    def planned_from(self) -> bytes:
        """The state that the saved plan starts from: refreshed, with its imports, and nothing else done."""
        with zipfile.ZipFile(self.folder / PLAN) as plan:
            return plan.read("tfstate")

    def apply(self) -> list[Problem]:
        return self._converse("apply", "-backup=-", PLAN)

    def _converse(self, verb: str, *arguments: str) -> list[Problem]:
        output = self.folder / f"{verb}.log"
        output.unlink(missing_ok=True)
        output.touch()
        problems: list[Problem] = []
        noise: list[str] = []
        with output.open("rb") as tail:

            def catch_up() -> None:
                for line in tail.readlines():
                    if line.endswith(b"\n"):
                        self._hear(line.decode(errors="replace").rstrip(), problems, noise)
                    else:
                        tail.seek(-len(line), os.SEEK_CUR)

            # The supervisor's lock stands for OpenTofu's own, which a crash could leave behind.
            options = ["-json", "-input=false", "-lock=false", PARALLELISM]
            code = self._run([verb, *options, *arguments], output, catch_up)
        if code and (code != 1 or not problems):
            raise TemporaryError(f"OpenTofu's {verb} was cut short (status {code}). " + " ".join(noise[:10]))
        return problems

    def _hear(self, line: str, problems: list[Problem], noise: list[str]) -> None:
        if not line.startswith('{"'):
            noise.append(line)
            self._log(line)
            return
        event = json.loads(line)
        if diagnostic := event.get("diagnostic"):
            text = ": ".join(filter(None, (diagnostic["summary"], diagnostic.get("detail"))))
            problem = Problem(" ".join(text.split()), diagnostic.get("address"))
            self._log(f"{diagnostic['severity']}: {problem}")
            if diagnostic["severity"] == "error":
                problems.append(problem)
            return
        self._log(event["@message"])
        if event["type"] in ("apply_start", "apply_progress", "apply_complete"):
            self._working_on(event["hook"]["resource"]["addr"], event["@message"])

    def _run(self, arguments: list[str], output: Path, meanwhile: Callable[[], None]) -> int:
        self._leash.check()
        command = self._leash.supervised([str(self._program), *arguments], lock=lock_of(self.folder))
        with output.open("wb") as sink:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )
        try:
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.05)
                meanwhile()
        finally:
            process.terminate()  # nothing, unless `meanwhile` failed
            process.wait()
        self._leash.check()
        return process.returncode


def lock_of(folder: Path) -> Path:
    """Held for as long as OpenTofu runs in `folder`, even after the controller that started it has died."""
    return folder.with_name(f"{folder.name}.tofu.lock")
