import shutil
import sys

from tests.systems.packaging.installs import (
    CHECKOUT,
    NEWEST_PYTHON,
    OLDEST_PYTHON,
    PROJECT,
    Install,
    lower_bounds,
    pinned,
    run,
    source_files,
)


def run_demo(install, **env):
    assert shutil.which("etcd", path=install.env["PATH"]) is None
    where = install.run("python", "-c", "import watchbill_server as s; print(s.__file__)").stdout
    assert where.startswith(str(install.folder))
    done = install.run("watchbill", "demo", **env)
    assert "That is the whole job" in done.stdout
    assert done.stderr == ""


def test_the_demo_from_a_wheel_with_an_empty_cache_on_the_newest_versions(wheel, tmp_path):
    install = Install(tmp_path, NEWEST_PYTHON).add("--upgrade", f"{wheel}[server]")
    cache = tmp_path / "cache"
    run_demo(install, XDG_CACHE_HOME=str(cache))
    assert list(cache.glob("watchbill/etcd-*/bin/etcd"))


def test_the_demo_from_a_git_url_with_pip(tmp_path):
    # A repository of its own, so that what is not yet committed is tested too.
    repository = tmp_path / "repository"
    for name in source_files():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, repository / name)
    git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message=Everything")

    install = Install(tmp_path, sys.executable)
    requirement = f"watchbill[server] @ git+file://localhost{repository}"
    pip = (sys.executable, "-m", "pip", "--python", install.python)
    run(*pip, "install", "--no-compile", requirement, cwd=tmp_path)
    shutil.rmtree(repository)
    run_demo(install)


def test_the_server_on_its_oldest_versions(wheel, tmp_path):
    bounds = lower_bounds([*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["server"]])
    tools = ("pytest", "pytest-asyncio", "pytest-timeout", "trustme")
    install = Install(tmp_path, OLDEST_PYTHON).add(f"{wheel}[server]", *pinned(bounds), *tools)
    run_demo(install)
    # These call every RPC, and use all that the server takes from cryptography.
    install.run("pytest", "-q", "-p", "no:cacheprovider", CHECKOUT / "tests/access")
