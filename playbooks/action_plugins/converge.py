"""The controller's half of the `converge` module: renders the files, says who the host must be, and waits for
a host that boots.

A file gives its `content`, or names a `template` of the role. With `wanted: false` it is removed.
"""

import time
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase
from ansible.plugins.loader import connection_loader, filter_loader, lookup_loader, shell_loader
from ansible.template import trust_as_template

PRELUDE = (Path(__file__).parents[1] / "prelude.sh").read_text()
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 2.0

# Ansible imports this file, and then forks for every task on every host. What is loaded now is loaded once.
connection_loader.get("ssh", class_only=True)
shell_loader.get("sh", class_only=True)
lookup_loader.get("file", class_only=True)
filter_loader.get("join")


class ActionModule(ActionBase):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Any:
        super().run(tmp, task_vars)
        assert task_vars
        arguments = {
            **self._task.args,
            "files": [self._with_content(**file) for file in self._task.args.get("files", ())],
            "member": f"{task_vars['cluster_id']} {task_vars['inventory_hostname']}",
            "script": f"{PRELUDE}\n{self._task.args['script']}",
        }
        # While cloud-init works, sshd may also show another host key, or not know ours yet.
        deadline = time.monotonic() + task_vars.get("ssh_patience", 0)
        pause = FIRST_PAUSE
        while True:
            try:
                return self._execute_module("converge", arguments, task_vars=task_vars)
            except AnsibleConnectionFailure:
                if time.monotonic() > deadline:
                    raise
                time.sleep(pause)
                pause = min(pause * 1.3, LONGEST_PAUSE)

    def _with_content(self, template: str = "", wanted: object = True, **file: object) -> dict[str, object]:
        if not wanted:
            return file | {"content": None}
        if not template:
            return file
        # Ansible's `template` lookup would copy every variable, and so every peer, for each file.
        source = Path(self._find_needle("templates", template))
        templar = self._templar.copy_with_new_env(searchpath=[str(source.parent)])
        return file | {
            "content": templar.template(trust_as_template(source.read_text()), escape_backslashes=False)
        }
