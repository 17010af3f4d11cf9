"""Fetching, from a mirror in a folder whose one package is signed with a key of the test's."""

import hashlib
import shutil
import subprocess
from email.utils import formatdate

import pytest

from nnef_fpga.quant.errors import InputError
from nnef_fpga.sim.bitstream import debian

pytestmark = pytest.mark.slow


def call(*words, **options):
    return subprocess.run(list(map(str, words)), check=True, capture_output=True, **options).stdout


def package(folder, name, files):
    control = (
        f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n"
    )
    for path, content in {"DEBIAN/control": control.encode(), **files}.items():
        (folder / name / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / name / path).write_bytes(content)
    call("dpkg-deb", "--build", folder / name, folder / f"{name}.deb")
    return control, (folder / f"{name}.deb").read_bytes()


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    if not all(map(shutil.which, ("apt-get", "dpkg-deb", "gpg"))):
        pytest.skip("apt or gpg is absent")
    root, home = tmp_path_factory.mktemp("mirror"), tmp_path_factory.mktemp("keys")
    gpg = "gpg", "--homedir", home, "--batch", "--passphrase", ""
    for name in ("ours", "another"):
        call(*gpg, "--quick-generate-key", name, "ed25519")
        (root / f"{name}.gpg").write_bytes(call(*gpg, "--export", name))
    control, data = package(root, "router", {"usr/bin/router": b"routes"})
    digest = hashlib.sha256(data).hexdigest()
    listing = f"{control}Filename: router.deb\nSize: {len(data)}\nSHA256: {digest}\n".encode()
    machine = call("dpkg", "--print-architecture").decode().strip()
    index = root / f"dists/sid/main/binary-{machine}/Packages"
    index.parent.mkdir(parents=True)
    index.write_bytes(listing)
    release = (
        f"Suite: unstable\nCodename: sid\nDate: {formatdate(usegmt=True)}\nComponents: main\n"
        f"Architectures: {machine}\nSHA256:\n {hashlib.sha256(listing).hexdigest()} "
        f"{len(listing)} main/binary-{machine}/Packages\n"
    )
    signed = call(*gpg, "--local-user", "ours", "--clearsign", input=release.encode())
    (root / "dists/sid/InRelease").write_bytes(signed)
    call("gpgconf", "--homedir", home, "--kill", "gpg-agent")
    return root


@pytest.fixture
def settings(mirror, monkeypatch):
    monkeypatch.setenv(debian.MIRROR_SETTING, f"copy:{mirror}")
    monkeypatch.setenv(debian.KEYRING_SETTING, str(mirror / "ours.gpg"))


@pytest.fixture
def ubuntu(mirror, tmp_path, monkeypatch):
    """An apt that lists no mirror of Debian, and has Debian's keys only as a package."""
    keys = {"usr/share/keyrings/debian-archive-keyring.gpg": (mirror / "ours.gpg").read_bytes()}
    package(tmp_path, "debian-archive-keyring", keys)
    program = tmp_path / "bin/apt-get"
    program.parent.mkdir()
    program.write_text(
        f'#!/bin/sh\ncase $1 in indextargets) ;; download) cp "{tmp_path}/$2.deb" . ;;\n'
        f'*) exec {shutil.which("apt-get")} "$@" ;; esac\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    monkeypatch.setattr(debian, "_SYSTEM", tmp_path)
    for name in (debian.MIRROR_SETTING, debian.KEYRING_SETTING):
        monkeypatch.delenv(name, raising=False)


def test_a_package_is_unpacked_with_progress(settings, tmp_path):
    steps = []
    debian.unpack(["router"], tmp_path / "my tools", steps.append)
    assert (tmp_path / "my tools/usr/bin/router").read_bytes() == b"routes"
    assert steps[-2:] == ["Downloading router", "Unpacking router, 1 of 1"]


def test_a_mirror_with_another_signature_is_refused(settings, mirror, tmp_path, monkeypatch):
    monkeypatch.setenv(debian.KEYRING_SETTING, str(mirror / "another.gpg"))
    with pytest.raises(InputError, match=f"(?s)apt refused.*{debian.KEYRING_SETTING}"):
        debian.unpack(["router"], tmp_path / "root", print)
    assert not (tmp_path / "root").exists()


def test_a_mirror_that_is_not_there_is_refused(settings, tmp_path, monkeypatch):
    monkeypatch.setenv(debian.MIRROR_SETTING, f"copy:{tmp_path}")
    with pytest.raises(InputError, match="apt refused"):
        debian.unpack(["router"], tmp_path / "root", print)


@pytest.mark.parametrize("text", ["debian", "[trusted=yes] copy:/mirror", "copy:/a\ndeb copy:/b"])
def test_the_setting_is_an_address_and_nothing_more(settings, tmp_path, monkeypatch, text):
    monkeypatch.setenv(debian.MIRROR_SETTING, text)
    with pytest.raises(InputError, match="not a mirror's address"):
        debian.unpack(["router"], tmp_path / "root", print)


def test_ubuntu_needs_the_mirror_named_and_nothing_else(ubuntu, mirror, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=f"On Ubuntu, set {debian.MIRROR_SETTING}"):
        debian.unpack(["router"], tmp_path / "root", print)
    monkeypatch.setenv(debian.MIRROR_SETTING, f"copy:{mirror}")
    debian.unpack(["router"], tmp_path / "root", print)
    assert (tmp_path / "root/usr/bin/router").exists()
