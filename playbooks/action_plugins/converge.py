"""The controller's half of the `converge` module: says who the host must be, and waits for one that boots."""

import time
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase

PRELUDE = Path(__file__).parents[1] / "prelude.sh"
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 2.0


class ActionModule(ActionBase):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Any:
        super().run(tmp, task_vars)
        assert task_vars
        arguments = {
            **self._task.args,
            "member": f"{task_vars['cluster_id']} {task_vars['inventory_hostname']}",
            "script": f"{PRELUDE.read_text()}\n{self._task.args['script']}",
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
