"""One provider's stack, laid out in a folder for OpenTofu: what an apply and a survey have in common."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import stacks
from controller.clients import tofu_plugins
from controller.clients.synth import write_blueprints
from controller.clients.tofu import Problem, Tofu
from controller.clients.tofu_state import StateFile
from controller.clients.tools import tool
from controller.errors import PermanentError, TemporaryError
from controller.local.site import Site
from controller.redaction import conceal_while
from controller.stages.job import Job
from schemas.record import Endpoint, Phase, Record
from stacks.blueprint import Attributes, Blueprint, node_of, part_of

PROBLEMS_QUOTED = 3


class Workbench:
    def __init__(self, job: Job, provider: str, folder: Path) -> None:
        self.job = job
        self.provider = provider
        self.cloud = stacks.cloud_of(job.record, provider)
        entry = job.record.stacks[provider].provider
        self.site = Site(job.config.local_root, job.config.cache) if entry.type == "local" else None
        self._secret = job.secret(entry.secret) if entry.secret else {}
        self.state = StateFile(folder)
        self._folder = folder
        self._tofu: Tofu | None = None
        folder.mkdir(mode=0o700, exist_ok=True)

    @property
    def tofu(self) -> Tofu:
        """Not `cached_property`: in Python 3.11, every cluster would wait for one plugin's download."""
        self._tofu = self._tofu or self.tofu_in(self._folder, self.job.report.log)
        return self._tofu

    def tofu_in(self, folder: Path, log: Callable[[str], None]) -> Tofu:
        """OpenTofu, with its plugin, credentials and variables, in a private folder."""
        job, config = self.job, self.job.config
        folder.mkdir(mode=0o700, exist_ok=True)
        program = tool("tofu", config.cache)
        if plugin := self.cloud.plugin:
            self.tell(f"loading the provider {plugin.source} {plugin.version}")
            installed = tofu_plugins.install(plugin, program, config.cache, config.provider_mirror)
            tofu_plugins.attach(plugin, installed, folder)
        environment = self.cloud.environment(self._secret)
        if self.site:
            environment |= {
                "KEELWRIGHT_PYTHON": sys.executable,
                "KEELWRIGHT_LOCAL_ROOT": str(config.local_root.absolute()),
                "KEELWRIGHT_CACHE": str(config.cache.absolute()),
            }
        (folder / "terraform.tfvars.json").write_text(json.dumps(self._variables()))
        return Tofu(program, folder, environment, job.leash, log, self._working_on)

    def draw(self, record: Record) -> Blueprint:
        stack = stacks.draw(record, self.provider)
        # OpenTofu can remove a region's last resources only through the configuration that made them.
        former = self.state.aliases() - {body.get("alias") for body in stack.providers}
        stack.providers += [{"alias": region, "region": region} for region in sorted(former)]
        return stack

    def plan(self, stack: Blueprint) -> list[Problem]:
        write_blueprints({self.tofu.folder: stack})
        self.tell("comparing the stack with what exists")
        return self.tofu.plan()

    def established(self, address: str) -> bool:
        """Whether it is a machine or disk that was once whole, so that making it again would hide a loss."""
        node = node_of(address)
        planned = any(each.name == node and each.phase == Phase.PLANNED for each in self.job.record.nodes)
        return part_of(address) in ("machine", "disk") and not planned

    def endpoint(self, node: str, existing: Mapping[str, Attributes]) -> Endpoint:
        if self.site:
            return self.site.hosts(self.job.record.id)[node]
        assert self.cloud.endpoint
        own = {
            address.partition(".")[0]: one for address, one in existing.items() if node_of(address) == node
        }
        return self.cloud.endpoint(own)

    def error(self, problems: Iterable[Problem]) -> PermanentError | TemporaryError:
        """In the cloud's own words."""
        distinct = list({problem.message: problem for problem in problems}.values())
        message = "; ".join(map(str, distinct[:PROBLEMS_QUOTED]))
        if len(distinct) > PROBLEMS_QUOTED:
            message += f"; and {len(distinct) - PROBLEMS_QUOTED} more in the log"
        permanent = any(re.search(self.cloud.mistakes, problem.message) for problem in distinct)
        return (PermanentError if permanent else TemporaryError)(f"{self.provider}: {message}")

    def tell(self, doing: str) -> None:
        for task in self.job.tasks:
            self.job.report.progress(task.subject, doing)

    def _working_on(self, address: str, doing: str) -> None:
        if (node := node_of(address)) is None:
            self.tell(doing)
        elif any(task.subject == node for task in self.job.tasks):
            self.job.report.progress(node, doing)

    def _variables(self) -> dict[str, object]:
        keys = self.job.keys
        # Only a new machine's user data is ever used, so no other key has to be derived, or written down.
        host_keys = {
            node.name: keys.host_key(node.name).private if node.phase == Phase.PLANNED else "unused"
            for node in self.job.record.nodes
            if node.machine and node.machine.provider == self.provider
        }
        for key in set(host_keys.values()) - {"unused"}:
            conceal_while(self.job.leash, key)
        settings = {variable: self._secret[key] for variable, key in self.cloud.settings.items()}
        return {"login_key": keys.login_key().public, "host_keys": host_keys, **settings}
