"""The process that embeds R. It imports only the standard library and rpy2.

It runs under the R environment's Python, which is 3.12, so this file must not use later syntax.
"""

import pickle
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any


def main() -> None:
    """Serve requests on the file descriptor in `sys.argv[1]` until it is closed."""
    from rpy2 import rinterface

    def to_r(value: Any) -> Any:
        if isinstance(value, bytes):
            vector_class = rinterface.FloatSexpVector
            return vector_class.from_memoryview(memoryview(value).cast("d")) if value else vector_class([])
        if isinstance(value, str | list):
            return rinterface.StrSexpVector([value] if isinstance(value, str) else value)
        items = value.values() if isinstance(value, dict) else value
        r_list = rinterface.ListSexpVector([to_r(item) for item in items])
        if isinstance(value, dict) and value:
            r_list.names = rinterface.StrSexpVector(list(value))
        return r_list

    def from_r(value: Any) -> Any:
        if isinstance(value, rinterface.ListSexpVector):
            return dict(zip(value.names, map(from_r, value), strict=True)) if len(value) else {}
        if isinstance(value, rinterface.StrSexpVector):
            return None if value[0] is rinterface.NA_Character else str(value[0])
        return float(value[0])

    connection = Connection(int(sys.argv[1]))
    rinterface.initr(interactive=False)
    handle_request = rinterface.evalr(Path(__file__).with_suffix(".R").read_text())
    while True:
        try:
            request = pickle.loads(connection.recv_bytes())
        except EOFError:
            return
        connection.send_bytes(pickle.dumps(from_r(handle_request(to_r(request))), 4))


if __name__ == "__main__":
    main()
