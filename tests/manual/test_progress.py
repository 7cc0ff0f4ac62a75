"""The recipe of docs/progress.md, as it is printed, in a project of its own."""

import shutil
import sys
from pathlib import Path

from tests.manual import pages
from tests.site.standalone import Site
from tests.support.workers import ROOT


def test_the_export_does_what_its_page_says(tmp_path):
    with Site(tmp_path, [sys.executable, "manage.py"]) as site:
        site.env["PYTHONPATH"] = str(ROOT)
        site.run("startproject", "mysite", ".", program=[sys.executable, "-m", "django"], check=True)
        with (tmp_path / "mysite/settings.py").open("a") as settings:
            settings.write('INSTALLED_APPS += ["django_htmx", "queueops", "shop"]\n')
        models = pages.blocks("docs/recipes.md")[0]
        for block in [models, *pages.blocks("docs/progress.md")]:
            assert pages.write(block, tmp_path) or block.language == "json"
        (tmp_path / "shop/__init__.py").touch()
        shutil.copy(Path(__file__).with_name("progress_checks.py"), tmp_path / "shop/tests.py")

        site.run("makemigrations", "shop", check=True)
        assert "Ran 3 tests" in site.run("test", check=True).stderr
