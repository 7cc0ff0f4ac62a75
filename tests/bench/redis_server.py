"""A throwaway Redis on loopback, for Celery."""

from tests.support.programs import require_program
from tests.support.servers import HOST, Server

# Two ways to give Celery two processes that run tasks. The first is the faster.
CELERY_POOLS = {
    "solo": {"workers": 2, "flags": ["--pool=solo"]},
    "prefork": {"workers": 1, "flags": ["--pool=prefork", "--concurrency=2"]},
}


class Redis(Server):
    """It writes nothing to disk, which is its fastest setting."""

    def command(self):
        return [require_program("redis-server"), "--bind", HOST, "--port", str(self.port), "--save", ""]

    def accepts_connections(self):
        # Not by connecting, which another program that has taken the port would answer too.
        said = self.log.read_text(errors="replace")
        assert self.process.poll() is None, said
        return "Ready to accept connections" in said

    def url(self, name=0):
        return f"redis://{HOST}:{self.port}/{name}"

    def for_celery(self, pool="solo"):
        """The details of a trial."""
        return {"redis": self.url(), **CELERY_POOLS[pool]}
