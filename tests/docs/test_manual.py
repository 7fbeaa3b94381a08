"""The manual's links lead somewhere, and each of its snippets that is a whole program runs."""

import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def programs(language, mark):
    return [
        pytest.param(block[2], id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(BLOCK.finditer(page.read_text()), 1)
        if block[1] == language and re.search(mark, block[2])
    ]


@pytest.mark.parametrize("code", programs("cpp", r"\bint main\("))
def test_cpp_snippet(run, prefix, compile_with_pkg_config, tmp_path, code):
    gpu = re.search(r"tensorpipe_(cuda|hip)(?=\.h)", code)
    if gpu and not any(prefix.rglob(f"{gpu[0]}.pc")):
        pytest.skip(f"this build has no {gpu[0]}")
    source = tmp_path / "snippet.cc"
    source.write_text(code)
    package = gpu[0] if gpu else "tensorpipe"
    program = compile_with_pkg_config(prefix, [source], tmp_path / "snippet", package)
    if gpu and not Path({"cuda": "/dev/nvidiactl", "hip": "/dev/kfd"}[gpu[1]]).exists():
        pytest.skip("it builds, but there is no GPU to run it on")
    run(program, cwd=tmp_path, timeout=60)


@pytest.mark.parametrize("code", programs("python", r"\A(import|from) "))
def test_python_snippet(run, tmp_path, code):
    (tmp_path / "snippet.py").write_text(code)
    run(sys.executable, "snippet.py", cwd=tmp_path, timeout=120)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
