#!/usr/bin/python3
"""Writes a role's files and runs its script, in one round trip.

    name     of the step: its script stays in /var/lib/keelwright/steps, its output in /var/log/keelwright
    files    a list of {path, content, mode, keep_original}; a null content removes the file
    script   Bash; `changed PATH...` says whether a file has changed since the script last succeeded
    values   the script's variables
    unit     run the script as this transient systemd unit, once an earlier run of that unit has ended
    creates  do nothing if this path exists
    member   who the host must be; `claim` takes a free host, and `if_member` passes over any other

It uses the standard library alone: unpacking Ansible's own would take longer than most steps do.
"""

import fcntl
import json
import os
import re
import shlex
import subprocess
import time
from pathlib import Path
from typing import Any

ARGUMENTS = r"""<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>"""

MEMBER = Path("/etc/keelwright/member")
FOREIGN_KUBELET = Path("/etc/kubernetes/kubelet.conf")
STEPS = Path("/var/lib/keelwright/steps")
LOGS = Path("/var/log/keelwright")
NEEDS_A_PERSON = 78  # the exit status of `refuse`
LINES_SHOWN = 300
# The line that says why, best first: our own, kubeadm's checks, kubeadm's, apt's.
REASONS = (r"^keelwright: (.+)", r"\[ERROR (.+?)\](.+)", r"^error:? (.+)", r"^E: (.+)")

Result = dict[str, Any]


def converge(arguments: dict[str, Any]) -> Result:
    if objection := check_member(arguments["member"], arguments.get("claim", False)):
        if arguments.get("if_member"):
            return {"changed": False, "msg": f"left alone: {objection}"}
        return {"failed": True, "permanent": True, "msg": objection}
    name, unit = arguments["name"], arguments.get("unit")
    for folder in (STEPS, LOGS):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # An earlier attempt goes on after its controller has gone.
    with (STEPS / f"{unit or name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        while unit and subprocess.run(["systemctl", "is-active", "--quiet", unit]).returncode == 0:
            time.sleep(0.5)
        if arguments.get("creates") and Path(arguments["creates"]).exists():
            return {"changed": False}
        return run_step(name, unit, arguments)


def check_member(member: str, claim: bool) -> str | None:
    if MEMBER.exists():
        found = MEMBER.read_text().split()
        if found == member.split():
            return None
        return f"the host belongs to {' as '.join(found)}; if that is over, run keelwright-reset on it"
    if not claim:
        return f"the host has not been set up for this cluster: {MEMBER} is missing"
    if FOREIGN_KUBELET.exists():
        return f"the host is a node of another cluster: it has {FOREIGN_KUBELET}"
    write(MEMBER, f"{member}\n", 0o644)
    return None


def run_step(name: str, unit: str | None, arguments: dict[str, Any]) -> Result:
    stale = [file for file in arguments.get("files", ()) if differs(file)]
    # Noted before they are written, so that a restart which a crash cut off still happens.
    pending = STEPS / f"{name}.pending"
    changed = {file["path"] for file in stale} | set(pending.read_text().split() if pending.exists() else ())
    if stale:
        write(pending, "\n".join(changed), 0o600)
    for file in stale:
        install(file)

    values = {**arguments.get("values", {}), "changed_files": sorted(changed)}
    script, log = STEPS / f"{name}.sh", LOGS / f"{name}.log"
    header = "".join(f"{key}={shell_value(value)}\n" for key, value in values.items())
    write(script, f"#!/bin/bash\n{header}\n{arguments['script']}\n", 0o700)
    status = run_script(script, log, unit)
    output = "\n".join(log.read_text(errors="replace").splitlines()[-LINES_SHOWN:])
    result = {"changed": bool(changed or output), "changed_files": sorted(changed), "stdout": output}
    if status:
        return {
            **result,
            "failed": True,
            "permanent": status == NEEDS_A_PERSON,
            "msg": reason(output, status),
        }
    pending.unlink(missing_ok=True)
    return result


def run_script(script: Path, log: Path, unit: str | None) -> int:
    command = ["/bin/bash", str(script)]
    if unit:
        options = [
            "--wait",
            "--collect",
            "--quiet",
            f"--unit={unit}",
            f"--property=StandardOutput=append:{log}",
        ]
        command = ["systemd-run", *options, *command]
    with log.open("w") as output:
        return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output).returncode


def differs(file: dict[str, Any]) -> bool:
    path = Path(file["path"])
    if file["content"] is None:
        return path.exists()
    return not path.exists() or path.read_bytes() != file["content"].encode()


def install(file: dict[str, Any]) -> None:
    path = Path(file["path"])
    original = path.with_name(f"{path.name}.before-keelwright")
    if file.get("keep_original") and path.exists() and not original.exists():
        os.link(path, original)  # `write` replaces the file, so the link keeps the old one
    if file["content"] is None:
        path.unlink()
    else:
        write(path, file["content"], int(file.get("mode", "0644"), 8))


def write(path: Path, content: str, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(content.encode())
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def shell_value(value: object) -> str:
    if isinstance(value, list):
        return f"({shlex.join(map(str, value))})"
    if isinstance(value, bool):
        return str(value).lower()
    return shlex.quote(str(value))


def reason(output: str, status: int) -> str:
    for pattern in REASONS:
        if found := re.search(pattern, output, re.MULTILINE):
            return "".join(found.groups())
    last = output.strip().rpartition("\n")[2] or "no output"
    return f"ended with status {status}, after: {last}"


if __name__ == "__main__":
    os.umask(0o022)
    os.environ["PATH"] = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    try:
        print(json.dumps(converge(json.loads(ARGUMENTS))))
    except OSError as error:
        print(json.dumps({"failed": True, "msg": str(error)}))
