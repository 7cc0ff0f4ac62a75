from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from queueops import cli
from queueops.management import worker_subcommand


class Command(BaseCommand):
    help = "Run, inspect and operate the job queue. Each subcommand has its own --help, with examples."
    # A probe must be quick, and restore must work when the rest of the project does not.
    requires_system_checks = []
    suppressed_base_arguments = {*cli.DJANGO_OPTIONS, "--version", "--verbosity"}
    argv: tuple[str, ...] = ()

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        parser = super().create_parser(prog_name, subcommand, **kwargs)
        cli.build(parser, standalone=parser.prog == "queueops queueops", add_worker=worker_subcommand.add_to)
        return parser

    def run_from_argv(self, argv: list[str]) -> None:
        self.argv = tuple(argv)
        super().run_from_argv(argv)

    def get_version(self) -> str:
        return cli.version()

    def handle(self, *args: Any, **options: Any) -> None:
        cli.run(options | {"argv": self.argv}, self.stdout, self.stderr)
