import pytest


@pytest.mark.parametrize(
    ("path", "line", "complaint"),
    [
        ("core/a.cc", "#include <tensorpipe/os/fd.h>", ""),
        ("os/a.h", "#include <tensorpipe/config.h>", ""),
        ("transport/uv/a.cc", "#include <tensorpipe/core/pipe.h>", "may not include core/pipe.h"),
        ("os/a.h", "#include <tensorpipe/tensorpipe.h>", "may not include tensorpipe.h"),
        ("os/a.h", '#include "../core/pipe.h"', "angle brackets"),
        ("misc/a.h", "", "no place"),
    ],
)
def test_includes_point_one_way(run, source_dir, tmp_path, path, line, complaint):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(line)
    done = run(source_dir / "scripts/check-layering", tmp_path, status=1 if complaint else 0)
    assert complaint in done.stderr
