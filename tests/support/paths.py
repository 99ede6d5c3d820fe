import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
KEELWRIGHT = str(Path(sys.executable).with_name("keelwright"))
# The user's own cache, so that tools and images are fetched and built once.
CACHE = Path(os.environ.get("KEELWRIGHT_CACHE") or Path.home() / ".cache/keelwright")
