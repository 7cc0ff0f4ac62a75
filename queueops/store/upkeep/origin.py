"""Tell whether a server's database has been loaded from a dump, in which case its jobs may have run since.

One row holds something that a dump cannot carry. It is written afresh when a person has said what happened.
"""

from queueops.models import Origin
from queueops.store import audit, db
from queueops.store.upkeep import backup
from queueops.store.vendors.base import Vendor

# In which database and table the row was written, and by which transaction. Vacuuming and pg_upgrade keep all three.
_DATABASE = "(SELECT oid FROM pg_database WHERE datname = current_database())"
_PLACE = f"({_DATABASE}::bigint << 40) # (tableoid::bigint << 20) # xmin::text::bigint"
# MySQL and MariaDB print a FLOAT with six digits, so a dump rounds this one. The timestamps of their tables would not
# do, because those also change when a container sets the owner of the files.
_CANARY = 1234567

_SIGNS_OF_A_COPY = {
    # pg_restore may load the tables in any order, but adds a table's primary key only after its rows.
    "postgresql": (
        f"SELECT 1 FROM queueops_dump_guard WHERE place IS DISTINCT FROM ({_PLACE}) UNION ALL SELECT 1 "
        "WHERE NOT EXISTS (SELECT FROM pg_index WHERE indrelid = 'queueops_dump_guard'::regclass AND indisprimary)"
    ),
    "mysql": f"SELECT 1 FROM queueops_dump_guard WHERE canary != {_CANARY}",
}

ADVICE = (
    "This database is a copy, as from a dump or a backup, so its unfinished jobs may have run since. "
    "If it was restored, run `queueops after-restore`, which quarantines them. "
    "If it was only moved, and no worker has run since the dump was taken, run `queueops after-restore --moved`."
)


def is_a_copy() -> bool:
    tx = db.vendor()
    if tx.connection.vendor == "sqlite":
        return backup.is_backup()
    return bool(tx.fetch(_SIGNS_OF_A_COPY[tx.connection.vendor]))


def mark_if_unmarked() -> None:
    """Write the row if it is missing. The migration has written it, but a flush removes it."""
    if db.vendor().connection.vendor != "sqlite" and not db.rows(Origin).exists():
        mark()


@db.write
def mark(tx: Vendor) -> None:
    """Record that this database is the original from now on."""
    if tx.connection.vendor == "sqlite":
        tx.execute(f"DROP TABLE IF EXISTS {backup.MARK}")
        return
    db.rows(Origin).bulk_create([Origin(id=1)], ignore_conflicts=True)
    db.rows(Origin).update(canary=_CANARY)
    if tx.connection.vendor == "postgresql":  # The statement above has given the row this transaction's xmin.
        tx.execute(f"UPDATE queueops_dump_guard SET place = {_PLACE}")


@db.write
def accept_move(tx: Vendor, *, actor: str) -> bool:
    """Accept a copy as the original, with its jobs as they are. Returns whether the database was a copy."""
    if not is_a_copy():
        return False
    mark()
    audit.record(tx, actor, "moved", "The database was moved, and its jobs go on as they are")
    return True
