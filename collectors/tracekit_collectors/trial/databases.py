"""SQLite opens a file for writing even if it only reads. So its statements are brought before the guard."""

from __future__ import annotations

import os
from typing import Any
from urllib.parse import unquote, urlsplit

from tracekit_collectors.protocol.trial import FILE
from tracekit_collectors.trial.file_calls import file_at, unwatched
from tracekit_collectors.trial.file_guard import FileGuard
from tracekit_collectors.trial.overrides import override

# The actions of `set_authorizer`: delete, insert and update. Making or dropping a table is also one of them.
_CHANGES = (9, 18, 23)
_ALLOWED = 0


def watch(guard: FileGuard) -> None:
    def connect(function: Any, args: Any, kwargs: Any) -> Any:
        name = os.fsdecode(args[0] if args else kwargs.get("database", ""))
        if name.startswith("file:"):
            name = "" if "mode=memory" in name else unquote(urlsplit(name).path)
        if name in ("", ":memory:"):
            return function(*args, **kwargs)
        path = file_at(name)

        def authorise(action: int, _table: Any, _column: Any, database: Any, _trigger: Any) -> int:
            if action in _CHANGES and database == "main":
                unwatched(guard, guard.writing, path)
            return _ALLOWED

        if not unwatched(guard, guard.is_free, path):
            unwatched(guard, guard.creating, path, FILE)
        connection = function(*args, **kwargs)
        connection.set_authorizer(authorise)
        return connection

    override("sqlite3.dbapi2:connect", connect)  # `sqlite3.connect` is imported from there
