import json


def backends(program, **options):
    report = json.loads(program("tensorpipe-info", "--json", **options).stdout)
    return {backend["name"]: backend for backend in report["backends"]}


def test_backends_that_need_nothing_work(program):
    found = backends(program)
    assert {found[name]["status"] for name in ("uv", "shm", "basic", "xth", "mpt")} == {"works"}


def test_a_backend_that_cannot_work_says_why(program):
    hidden = {"TP_IBV_DEVICE": "absent", "CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
    found = backends(program, env=hidden)
    table = program("tensorpipe-info", env=hidden).stdout
    for name in ["ibv", *(name for name in found if name.startswith(("cuda", "hip")))]:
        assert found[name]["status"] == "unusable"
        assert f"unusable: {found[name]['problem']}\n" in table
