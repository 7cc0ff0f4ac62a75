"""The examples of docs/mail.md."""

from contextlib import closing

from tests.mail.server import HAS_MAILERS, Server
from tests.manual import pages
from tests.support.servers import HOST


def test_the_example_sends_a_mail_through_a_worker(workers):
    one_setting, commands, mailers = pages.blocks("docs/mail.md")
    enqueue, work = (line.split()[2:] for line in commands.code.splitlines())
    with closing(Server()) as server:
        server.listen()
        settings = {}
        if HAS_MAILERS:
            exec(mailers.code, {}, settings)
            settings["MAILERS"]["smtp"]["OPTIONS"] = {"host": HOST, "port": server.port}
        else:
            exec(one_setting.code, {}, settings)
            settings |= {"EMAIL_HOST": HOST, "EMAIL_PORT": server.port}

        assert workers.manage(*enqueue, settings=settings).wait() == 0
        assert server.seen == []
        assert workers.manage(*work, settings=settings).wait() == 0
        assert server.got_it == ["ann@example.com"]
