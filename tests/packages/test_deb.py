import ctypes
import os
import re
import shlex
import shutil

import pytest
from binaries import check_versions, outside_needs

from conftest import DIGITS, MACHINES, ROOT, run


@pytest.fixture(scope="module")
def unpack(tmp_path_factory):
    def unpack(machine):
        folder = tmp_path_factory.mktemp("deb")
        run("dpkg-deb", "--extract", machine.deb, folder)
        return folder / "usr"

    return unpack


@pytest.fixture(scope="module")
def prefix(unpack):
    return unpack(MACHINES["native"])


def test_the_programs_run(machine, unpack):
    machine.check_programs(unpack(machine) / "bin")


def test_the_delegate_loads(prefix):
    assert ctypes.CDLL(next(prefix.rglob("libulna_delegate.so"))).tflite_plugin_create_delegate


def test_it_declares_what_it_needs(machine, unpack):
    prefix = unpack(machine)
    depends = run("dpkg-deb", "--field", machine.deb, "Depends").strip().split(", ")
    owners = {run("dpkg-query", "--search", f"*-linux-gnu/{name}").split(":")[0] for name in outside_needs(prefix)}
    assert set(depends) == {"libc6 (>= 2.34)", "libgcc-s1", "libstdc++6 (>= 11)", *owners}
    check_versions(prefix)


def test_the_library_exports_what_the_headers_declare(prefix):
    words = set(re.findall(r"\w+", " ".join(header.read_text() for header in prefix.rglob("*.h"))))
    table = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", next(prefix.rglob("libulna.so"))).split()
    public = [
        symbol.removesuffix("@@ULNA") for symbol in table if not re.fullmatch(r"(.*@@)?ULNA_PRIVATE|ULNA", symbol)
    ]
    c_functions = set(re.findall(r"(ulna_\w+)\(", (prefix / "include/ulna/ulna.h").read_text()))
    assert {symbol for symbol in public if not symbol.startswith("_Z")} == c_functions
    for symbol in run("c++filt", "--no-params", *(it for it in public if it.startswith("_Z"))).splitlines():
        name = re.search(r"ulna::((?:detail|layers|ops)::)?(\w+)", symbol)
        assert name and name[2] in words, symbol


def test_a_separate_cmake_project_builds_against_it(prefix, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "project")
    run("cmake", "-GNinja", "-S", "project", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    run("ctest", "--test-dir", "build", "--no-tests=error", "--output-on-failure")
    assert "pointwise" in run(prefix / "bin/ulna", "backends", "--plugin", "build/plugin")


@pytest.mark.parametrize("library", ["ulna::ulna", "ulna::static"])
def test_a_project_in_c_alone_finds_it(prefix, tmp_path, library):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(app C)
        find_package(ulna 0.1 REQUIRED)
        add_executable(app "{ROOT}/examples/classify.c")
        target_link_libraries(app {library})
    """)
    run("cmake", "-GNinja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    assert run("build/app", DIGITS / "digits.onnx") == "this is a 1\n"


@pytest.mark.parametrize("static", [[], ["--static"]], ids=["shared", "static"])
def test_pkg_config_finds_it(prefix, static):
    found = run("pkg-config", "--cflags", "--libs", *static, next(prefix.rglob("ulna.pc")))
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    run("cc", *strict, *static, ROOT / "examples/classify.c", *shlex.split(found), "-o", "app")
    assert re.findall(r"libulna[.\w]*", run("readelf", "--dynamic", "app")) == ([] if static else ["libulna.so.0.1"])
    library_path = {"LD_LIBRARY_PATH": str(next(prefix.rglob("libulna.so")).parent)}
    assert run("./app", DIGITS / "digits.onnx", env=os.environ | library_path) == "this is a 1\n"
