"""The recipes, as they are printed, in a project of their own."""

import shutil
import sys
from pathlib import Path

from tests.manual import pages
from tests.site.standalone import Site
from tests.support.workers import ROOT


def test_each_recipe_does_what_its_page_says(tmp_path):
    with Site(tmp_path, [sys.executable, "manage.py"]) as site:
        site.env["PYTHONPATH"] = str(ROOT)
        site.run("startproject", "mysite", ".", program=[sys.executable, "-m", "django"], check=True)
        (tmp_path / "shop").mkdir()
        with (tmp_path / "mysite/settings.py").open("a") as settings:
            settings.write('INSTALLED_APPS += ["django_htmx", "queueops", "shop"]\n')
        for block in pages.blocks("docs/recipes.md"):
            assert pages.write(block, tmp_path), f"This block is for no file:\n{block.code}"
        (tmp_path / "shop/__init__.py").touch()
        (tmp_path / "shop/search.py").touch()
        (tmp_path / "shop/provider.py").write_text("class CardDeclined(Exception): ...")
        shutil.copy(Path(__file__).with_name("recipe_checks.py"), tmp_path / "shop/tests.py")

        site.run("makemigrations", "shop", check=True)
        assert "Ran 10 tests" in site.run("test", check=True).stderr
