unit=keelwright-balancer
folder=/etc/keelwright/balancer
began=$(date '+%F %T')

# A reload that fails, on a port in use say, leaves the old routes running and reports nothing.
loaded() { [[ $(timeout 2 cat 2>/dev/null <"/dev/tcp/$health") == "$edition" ]]; }

give_up() {
  local said
  said=$(journalctl --unit "$unit" --since "$began" --lines 40 --output cat --no-pager)
  echo "$said"
  fail "nginx does not take its routes: $(grep -F '[emerg]' <<<"$said" | head -1 | sed -E 's/.*[0-9]+#[0-9]+: //')"
}

# Without this, a client that has finished sending loses its answer. Ubuntu 22.04's nginx lacks it.
version=$(nginx -v 2>&1 | grep -oE '[0-9]+\.[0-9]+\.[0-9]+')
if dpkg --compare-versions "$version" ge 1.21.4; then echo 'proxy_half_close on;'; fi >"$folder/features.conf"

if changed '/etc/systemd/*'; then systemctl daemon-reload; fi
if ! systemctl is-active --quiet "$unit"; then
  systemctl enable --quiet --no-reload "$unit"
  systemctl restart "$unit" 2>/dev/null || give_up
else
  if changed '*/firewall'; then "$folder/firewall"; fi
  if changed '*/nginx.conf' || ! loaded 2>/dev/null; then systemctl reload "$unit" || give_up; fi
fi
within 15 loaded || give_up
