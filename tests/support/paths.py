import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
KEELWRIGHT = str(Path(sys.executable).with_name("keelwright"))
# The user's own cache, so that tools and images are fetched and built once.
_USUAL = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "keelwright")
CACHE = Path(os.environ.get("KEELWRIGHT_CACHE") or _USUAL).expanduser().absolute()
