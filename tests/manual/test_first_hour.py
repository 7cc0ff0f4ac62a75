"""The README and the tutorial, as they are printed: in a new project, from a wheel that pip builds there."""

import os
import pty
import re
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.manual import pages
from tests.site.standalone import Site, Visitor
from tests.support.servers import free_port
from tests.support.waiting import DEADLINE, wait_until
from tests.support.workers import ROOT

pytestmark = pytest.mark.ci

PASSWORD = "a long enough password"
ANSWERS = {"Username": "ann", "Email address": "", "Password: ": PASSWORD, "(again)": PASSWORD}


class Reader(Site):
    """Someone who has a clone of queueops, and types what a page says."""

    def __init__(self, home, project):
        shutil.copytree(ROOT, home / "queueops", symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        super().__init__(home / project, ["bash", "-e", "-c"])
        self.env |= {"PATH": f"{Path(sys.executable).parent}:{self.env['PATH']}", "PYTHONUNBUFFERED": "1"}
        self.port, self.said = free_port(), ""
        self.worker = self.server = None

    def follow(self, block):
        if block.language != "sh":
            assert pages.write(block, self.directory), f"This block is for no file:\n{block.code}"
        elif not self.directory.exists():
            done = subprocess.run([*self.program, block.code], cwd=self.directory.parent, env=self.env)
            assert done.returncode == 0
        else:
            for command in block.code.splitlines():
                self.type(command)

    def type(self, command):
        activated = f"source .venv/bin/activate; exec {command}"
        if command.endswith("runworker --reload"):
            self.worker = self.start(activated)
            self.worker.wait_for("started")
        elif command.endswith("runserver"):
            self.server = self.start(f"{activated} 127.0.0.1:{self.port}")
            self.server.wait_for("CONTROL-C")
        elif command.endswith("createsuperuser"):
            self.answer_prompts(activated)
        else:
            done = self.run(activated, check=True)
            self.said = done.stdout + done.stderr

    def answer_prompts(self, command):
        ours, theirs = pty.openpty()
        terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
        with subprocess.Popen([*self.program, command], cwd=self.directory, env=self.env, **terminal) as process:
            try:
                for prompt, answer in ANSWERS.items():
                    shown = ""
                    while prompt not in shown:
                        assert select.select([ours], [], [], DEADLINE)[0], shown
                        shown += os.read(ours, 1000).decode()
                    os.write(ours, f"{answer}\n".encode())
                assert process.wait(DEADLINE) == 0
            finally:
                process.kill()
                os.close(ours)
                os.close(theirs)


def sections(page):
    """The blocks under each heading."""
    parts = re.split(r"(?m)^## ", (ROOT / page).read_text())
    return {part.partition("\n")[0]: pages.blocks_of(part) for part in parts}


def test_the_readmes_first_task_runs_and_is_shown(tmp_path):
    with Reader(tmp_path, "project") as reader:
        a_project = "mkdir project; cd project; python3 -m venv .venv; source .venv/bin/activate; pip install django"
        a_project += "; django-admin startproject mysite .; python manage.py startapp shop"
        reader.follow(pages.Block("sh", f"""{a_project}; echo 'INSTALLED_APPS += ["shop"]' >> mysite/settings.py"""))

        for block in sections("README.md")["Your first task"]:
            reader.follow(block)
        assert reader.said.count("Hello, Ann") == 1

        reader.type("python manage.py createsuperuser")
        reader.type("python manage.py runserver")
        visitor = Visitor(f"http://127.0.0.1:{reader.port}")
        shown = visitor.log_in(PASSWORD, "ann", "/queue/jobs/")
        assert "shop.tasks.greet" in shown and "/queue/jobs/2/" not in shown
        visitor.assert_styled(shown)


def test_the_tutorial_leads_to_a_requeued_job_and_a_project_that_mypy_accepts(tmp_path, page):
    steps = iter([blocks for blocks in sections("docs/tutorial.md").values() if blocks])
    with Reader(tmp_path, "tutorial") as reader:

        def follow(count):
            for _ in range(count):
                for block in next(steps):
                    reader.follow(block)

        follow(4)
        assert "Enqueued job 1." in reader.said
        dashboard = f"http://127.0.0.1:{reader.port}/queue"
        page.goto(f"{dashboard}/jobs/1/")
        page.get_by_label("Username").fill("ann")
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text("Thank you for paying €20.")

        follow(1)
        page.get_by_role("link", name="Dead letters").click()
        expect(page.locator("main")).to_contain_text(re.compile("KeyError.*JPY", re.DOTALL))
        assert reader.worker.output.count("KeyError: 'JPY'\n") >= 3

        follow(1)
        wait_until(lambda: reader.worker.output.count(" started: ") == 2)
        wait_until(lambda: reader.server.output.count("CONTROL-C") == 2)  # It has reloaded too.
        page.goto(f"{dashboard}/jobs/2/")
        page.get_by_role("button", name="Requeue", exact=True).click()
        expect(page.locator("main")).to_contain_text("Thank you for paying ¥3000.")

        follow(1)
        assert "Success: no issues found" in reader.said
        assert next(steps, None) is None
        reader.type("mypy --strict shop mysite/urls.py")
        (reader.directory / "shop/wrong.py").write_text('from shop.tasks import *\nwrite_receipt.enqueue("one")')
        assert "[arg-type]" in reader.run("source .venv/bin/activate; mypy --strict shop").stdout
