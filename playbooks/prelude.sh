# What every step's script can use. A script prints only when it does something.
set -euo pipefail
export LC_ALL=C.UTF-8 HOME=/root
unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY

# changed PATTERN...: has such a file changed since this step last succeeded?
changed() {
  local file pattern
  for file in "${changed_files[@]}"; do
    for pattern; do [[ $file != $pattern ]] || return 0; done
  done
  return 1
}

fail() { echo "keelwright: $*" >&2; exit 1; }

# Fail in a way that trying again cannot mend.
refuse() { echo "keelwright: $*" >&2; exit 78; }

# within SECONDS COMMAND...: repeat the command until it succeeds.
within() {
  local deadline=$((SECONDS + $1))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || return 1
    sleep 0.2
  done
}
