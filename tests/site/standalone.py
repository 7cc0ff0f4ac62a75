"""The standalone site as a user meets it: real commands in a directory of their own, and a plain HTTP client."""

import contextlib
import os
import re
import sqlite3
import subprocess
import sys
import urllib.parse
import urllib.request

import psutil

from tests.support.servers import is_alive
from tests.support.waiting import DEADLINE, wait_until
from tests.support.workers import ROOT

# What the installed `queueops` command runs.
QUEUEOPS = [
    sys.executable,
    "-P",
    "-c",
    "import sys; sys.argv[0] = 'queueops'; import queueops.site.main as m; m.main()",
]
MANAGE = [sys.executable, ROOT / "manage.py"]


class Site:
    def __init__(self, directory, program=QUEUEOPS):
        self.directory, self.program = directory, program
        self.home = directory / ".queueops"
        ours = ("QUEUEOPS_", "DJANGO_", "PYTHONPATH")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.servers = []

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for server in self.servers:
            server.kill()
            print(server.output[-6000:])

    def run(self, *words, program=None, check=False, **env):
        done = subprocess.run(
            [*(program or self.program), *map(str, words)],
            cwd=self.directory,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=5 * DEADLINE,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def start(self, *words, **env):
        log = self.directory / f"server-{len(self.servers)}.log"
        self.servers.append(Server([*self.program, *map(str, words)], self.directory, self.env | env, log))
        return self.servers[-1]

    def serve(self, *flags, **env):
        server = self.start("serve", "--port", 0, *flags, **env)
        server.wait_for("Ctrl-C")
        return server

    def query(self, sql, file="queue.sqlite3"):
        with contextlib.closing(sqlite3.connect(self.home / file, timeout=DEADLINE)) as database:
            return database.execute(sql).fetchall()


class Server:
    def __init__(self, command, directory, env, log):
        self.log, self.seen = log, set()
        with log.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self.popen = subprocess.Popen(command, cwd=directory, env=env, start_new_session=True, **streams)

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def url(self):
        return re.search(r"http://[\d.]+:\d+", self.output)[0]

    @property
    def password(self):
        return re.search(r"Password: +(\S+)", self.output)[1]

    def wait_for(self, text):
        wait_until(lambda: text in self.output or self.popen.poll() is not None)
        assert text in self.output, self.output

    def descendants(self):
        """Every live process seen below this one, now or earlier."""
        if self.popen.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                self.seen.update(psutil.Process(self.popen.pid).children(recursive=True))
        return [process for process in self.seen if is_alive(process)]

    def kill(self):
        others = self.descendants()
        self.popen.kill()
        for process in others:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.popen.wait()


class Visitor:
    def __init__(self, url):
        self.url = url
        self.opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor(), urllib.request.ProxyHandler({}))

    def get(self, path, form=None):
        """The text of the page. Its address after redirects and its headers are kept as attributes."""
        data = form and urllib.parse.urlencode(form).encode()
        with self.opener.open(self.url + path, data, timeout=DEADLINE) as response:
            self.at, self.headers = response.url.removeprefix(self.url), response.headers
            return response.read().decode()

    def log_in(self, password, username="operator", path="/"):
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', self.get(path))[1]
        page = self.get(self.at, {"username": username, "password": password, "csrfmiddlewaretoken": token})
        assert self.at == path, page
        return page

    def assert_styled(self, page):
        assets = re.findall(r'(?:href|src)="(/static/[^"]+)"', page)
        assert any(asset.endswith(".css") for asset in assets)
        for asset in assets:
            assert self.get(asset)
            assert not self.headers["Content-Type"].startswith("text/html")


GREETING_TASKS = """
import pathlib, queueops

@queueops.task
def greet(name):
    return f"Hello, {name}"

@queueops.task(takes_context=True)
def wait_for_file(context, name):
    while not pathlib.Path(name).exists():
        context.sleep(0.05)
"""
