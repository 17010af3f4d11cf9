"""Unpacks packages of Debian unstable into a folder, with the system's apt and without root."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from nnef_fpga.quant.errors import InputError
from nnef_fpga.sim import tools

MIRROR_SETTING = "NNEF_FPGA_DEBIAN_MIRROR"
KEYRING_SETTING = "NNEF_FPGA_DEBIAN_KEYRING"

_KEYRING_PACKAGE = "debian-archive-keyring"
_KEYRING = Path("usr/share/keyrings/debian-archive-keyring.gpg")
_SYSTEM = Path("/")
_ADDRESS = re.compile(r"[a-z][a-z0-9+]*:[^\s#\[\]]+")

# These hooks refresh or empty the system's own caches, which takes root. No check is among them.
_WITHOUT_HOOKS = """\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Default-Release;
"""


def unpack(packages: Sequence[str], root: Path, progress: tools.Progress) -> None:
    """Puts the files of `packages`, and of all that they need, under `root`.

    Nothing is installed into the system. Signatures and dates are checked as its apt is set to.
    """
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise InputError("This system has no apt, as Debian and Ubuntu do.")
    with tempfile.TemporaryDirectory(prefix="nnef-fpga-") as scratch:
        folder = Path(scratch)
        source = _mirror(folder)
        apt = _private_apt(folder, source, _keyring(folder))
        progress("Reading Debian's list of packages")
        # Without this flag, apt only warns of a mirror that it cannot reach.
        _apt([*apt, "update", "--error-on=any"], folder)
        progress(f"Downloading {', '.join(packages)}")
        wanted = ["install", "--yes", "--download-only", "--no-install-recommends", *packages]
        _apt([*apt, *wanted], folder)
        archives = sorted((folder / "cache/archives").glob("*.deb"))
        for number, archive in enumerate(archives, 1):
            progress(f"Unpacking {archive.name.partition('_')[0]}, {number} of {len(archives)}")
            tools.run(["dpkg", "-x", archive, root], cwd=folder)


def _mirror(folder: Path) -> str:
    if chosen := os.environ.get(MIRROR_SETTING, "").strip():
        if not _ADDRESS.fullmatch(chosen):
            raise InputError(f"{MIRROR_SETTING} is {chosen!r}, which is not a mirror's address.")
        return chosen
    listed = _apt(["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"], folder)
    if addresses := [line for line in listed.splitlines() if _ADDRESS.fullmatch(line)]:
        return addresses[0]
    raise InputError(
        'This system\'s apt knows no mirror of Debian. On Debian, run "sudo apt-get update". On '
        f"Ubuntu, set {MIRROR_SETTING} to an address from Debian's list of mirrors, such as "
        "http://HOST/debian."
    )


def _keyring(folder: Path) -> Path:
    """Debian's keys. Ubuntu has them as a package, which its own signature vouches for."""
    keyring = folder / "debian.gpg"
    if chosen := os.environ.get(KEYRING_SETTING):
        source = Path(chosen)
        if not source.is_file():
            raise InputError(f"{KEYRING_SETTING} is {chosen!r}, which is not a file.")
    elif not (source := _SYSTEM / _KEYRING).is_file():
        _apt(["apt-get", "download", _KEYRING_PACKAGE], folder)
        tools.run(["dpkg", "-x", *folder.glob("*.deb"), "keys"], cwd=folder)
        source = folder / "keys" / _KEYRING
    # A copy, since apt tells armoured keys by the suffix, and its list takes no path with a space.
    return shutil.copyfile(
        source, keyring.with_suffix(".asc") if source.suffix == ".asc" else keyring
    )


def _private_apt(folder: Path, mirror: str, keyring: Path) -> list[str]:
    """The start of an apt-get command that sees unstable alone, and a system with no package."""
    for name in ("lists/partial", "cache/archives/partial", "empty"):
        (folder / name).mkdir(parents=True)
    folder.chmod(0o755)  # Started by root, apt downloads and checks as a user of its own.
    (folder / "status").touch()
    (folder / "apt.conf").write_text(_WITHOUT_HOOKS, "utf-8")
    source = f"deb [signed-by={keyring} target=Packages] {mirror} sid main\n"
    (folder / "sources.list").write_text(source, "utf-8")
    places = {
        "Dir::Etc::SourceList": "sources.list",
        "Dir::Etc::SourceParts": "empty",
        "Dir::Etc::Preferences": "status",
        "Dir::Etc::PreferencesParts": "empty",
        "Dir::State::Lists": "lists",
        "Dir::State::status": "status",
        "Dir::State::extended_states": "extended_states",
        "Dir::Cache": "cache",
    }
    options = [f"--option={name}={folder / place}" for name, place in places.items()]
    return ["apt-get", "--quiet", f"--config-file={folder / 'apt.conf'}", *options]


def _apt(command: Sequence[str], folder: Path) -> str:
    try:
        return tools.run(command, cwd=folder, variables={"LC_ALL": "C"})
    except InputError as error:
        advice = ""
        if re.search(r"NO_PUBKEY|Missing key|not signed", str(error)):
            advice = (
                f"\nThis system's {_KEYRING_PACKAGE} may be too old for Debian unstable. "
                f"Update it, or set {KEYRING_SETTING} to the keyring file of a newer one."
            )
        raise InputError(f"apt refused. {error}{advice}") from None
