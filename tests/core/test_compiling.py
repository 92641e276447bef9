import re
from pathlib import Path

import otpdag
from otpdag.core.compiling import compiled


def double(number):
    return 2 * number


def test_a_loop_compiles_where_no_cache_can_be_written(monkeypatch):
    def read_only(_):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", read_only)
    loop = compiled()(double)
    assert loop(2) == 4 and loop.signatures and loop.stats.cache_path is None


def test_no_other_module_asks_numba_for_a_cache():
    sources = Path(otpdag.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search("cache=True", path.read_text("utf-8"))] == ["compiling.py"]
