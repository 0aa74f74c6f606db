"""Each way to install Lode gives a program that serves a chat, far from the checkout."""

import re
import shutil
import subprocess

import pytest
from conftest import running_server
from talking import GREETER, ask, chat, write_parrot

pytestmark = pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="needs dpkg-dev")

EMBEDDED = "ggml gyro katex marked highlight dompurify boost cli11 fmt nlohmann".split()
LINKED_IN = "libssl pcre2 utf8proc libpng zlib turbojpeg webp libgif Apache-2.0".split()


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def pack(build, generator, folder):
    run("cpack", "--config", build / "CPackConfig.cmake", "-G", generator, "-B", folder)
    return next(folder.glob("lode*"))


# Each of these returns the prefix that it has filled.


def cmake_install(build, folder):
    run("cmake", "--install", build, "--prefix", folder / "my programs")
    return folder / "my programs"


def deb(build, folder):
    package = pack(build, "DEB", folder)
    assert re.search("libcurl4.*libc6", run("dpkg-deb", "--field", package, "Depends"))
    run("dpkg-deb", "--extract", package, folder)
    return folder / "usr"


def archive(build, folder):
    package = pack(build, "TGZ", folder)
    run("tar", "--extract", "--file", package, "--directory", folder)
    return folder / package.name.removesuffix(".tar.gz")


@pytest.mark.parametrize("install", [cmake_install, deb, archive])
def test_an_installed_lode_serves(install, lode, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prefix = install(lode.parent, tmp_path)
    program = prefix / "bin/lode"
    model = write_parrot(tmp_path_factory, GREETER)
    with running_server(program, [model, "--max-context", 4096]) as url:
        assert chat(url).json["choices"][0]["message"]["content"] == "Hello there!"
        files = re.findall(r'(?:src|href)="(web/[^"]+)"', ask(url, "/").text)
        assert {ask(url, f"/{file}").status for file in files} == {200}
    assert (prefix / "lib/systemd/user/lode.service").is_file()

    portable = "LODE_PORTABLE:BOOL=TRUE" in lode.with_name("CMakeCache.txt").read_text()
    licences = list((prefix / "share/doc/lode/licences").iterdir())
    for library in EMBEDDED + (LINKED_IN if portable else []):
        notices = [file.read_text() for file in licences if library in file.name]
        assert notices and all("copyright" in text.lower() for text in notices), library
    if portable:
        needed = re.findall(r"NEEDED +(\w+)", run("objdump", "--private-headers", program))
        assert {"libc"} <= set(needed) <= {"libc", "libm", "ld"}
