"""Giving a colleague a login."""

import re
from urllib.error import HTTPError

import pytest

from tests.site.standalone import Visitor

pytestmark = pytest.mark.slow

GRANTS = """SELECT g.name, p.codename FROM auth_group g JOIN auth_group_permissions gp ON gp.group_id = g.id
    JOIN auth_permission p ON p.id = gp.permission_id ORDER BY 1, 2"""


def send(visitor, path, **form):
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', visitor.get(path))[1]
    return visitor.get(path, {"csrfmiddlewaretoken": token, **form})


def test_a_colleague_is_added_as_a_viewer_and_changes_her_password(site):
    server = site.serve("--no-worker")
    owner, vera = Visitor(server.url), Visitor(server.url)
    assert 'href="/admin/auth/user/"' in owner.log_in(server.password)
    first = "chosen for her"
    send(owner, "/admin/auth/user/add/", username="vera", password1=first, password2=first, usable_password="true")
    [(viewers,)] = site.query("SELECT id FROM auth_group WHERE name = 'Viewers'")
    joined = {"date_joined_0": "2020-01-01", "date_joined_1": "00:00"}
    send(owner, owner.at, username="vera", is_active="on", groups=viewers, **joined)

    page = vera.log_in(first, "vera")
    assert 'href="/password/"' in page and "/admin/auth/" not in page
    with pytest.raises(HTTPError, match="403") as refusal:
        vera.get("/enqueue/")
    refusal.value.close()
    new = {"new_password1": "her very own", "new_password2": "her very own"}
    assert "entered incorrectly" in send(vera, "/password/", old_password="a guess", **new)
    assert "Password changed" in send(vera, "/password/", old_password=first, **new)
    Visitor(server.url).log_in("her very own", "vera")


def test_migrate_makes_the_groups_and_leaves_changes_to_them_alone(site):
    site.run("migrate", check=True)
    operators = [("Operators", codename) for codename in ("add_job", "operate_job", "view_job")]
    assert site.query(GRANTS) == [*operators, ("Viewers", "view_job")]
    site.run("shell", "-c", "Group.objects.get(name='Viewers').permissions.clear()", check=True)
    site.run("migrate", check=True)
    assert site.query(GRANTS) == operators


@pytest.mark.parametrize("path", ["/login/", "/admin/login/"])
def test_wrong_passwords_are_throttled(site, path):
    stranger = Visitor(site.serve("--no-worker").url)
    for _ in range(10):
        assert "correct username" in send(stranger, path, username="admin", password="a guess")
    with pytest.raises(HTTPError, match="429") as refusal:
        send(stranger, path, username="admin", password="a guess")
    refusal.value.close()
