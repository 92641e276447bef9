"""Every Python example in the README and the manual runs, and its own assertions hold."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
}


@pytest.mark.parametrize("page", sorted(name for name, blocks in PAGES.items() if blocks))
def test_examples(page):
    code = "\n".join(PAGES[page])
    assert "assert " in code
    exec(code, {"__name__": "example"})
