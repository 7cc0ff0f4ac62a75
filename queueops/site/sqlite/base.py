from typing import Any

from django.db.backends.sqlite3 import base

from queueops.site.ownership import own


class DatabaseWrapper(base.DatabaseWrapper):
    """Checking here, where every connection is made, leaves no command a way around the check."""

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        if not self.is_in_memory_db():
            own(str(conn_params["database"]))
        return super().get_new_connection(conn_params)
