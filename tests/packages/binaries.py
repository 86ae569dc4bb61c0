"""What a package's binaries ask of the system."""

import re

from conftest import run

# The limits that docs/installing.md states: glibc 2.34, and the libstdc++ of GCC 11.
NEWEST_VERSIONS = {"GLIBC": (2, 34), "GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13)}
BASE_LIBRARY = re.compile(r"lib(c|m|mvec|dl|rt|pthread|z|gcc_s|stdc\+\+)\.so\.\d|ld-linux")


def binaries(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    return [path for path in files if path.read_bytes().startswith(b"\x7fELF")]


def needs(binary):
    return set(re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "--dynamic", binary)))


def outside_needs(folder):
    """The libraries that neither the folder nor a bare system has, for all but the plug-ins."""
    own = binaries(folder)
    wanted = set().union(*(needs(binary) for binary in own if binary.parent.name != "ulna-backends"))
    return {name for name in wanted - {binary.name for binary in own} if not BASE_LIBRARY.match(name)}


def check_versions(folder):
    found = re.findall(r"Name: (GLIBC|GLIBCXX|CXXABI)_([\d.]+)", run("readelf", "--version-info", *binaries(folder)))
    assert found
    assert not {(name, it) for name, it in found if tuple(map(int, it.split("."))) > NEWEST_VERSIONS[name]}
