"""mpirun's stand-in for ssh: asks this host's agent to have another host's agent start a daemon.

Run as `python -IS relay.py SOCKET LABEL WORD...`, so it has the standard library only.
"""

import json
import os
import socket
import sys


def main() -> int:
    path, label, *words = sys.argv[1:]
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        # Joined unquoted, for a shell, as ssh would.
        command = os.fsencode(" ".join(words)).decode(errors="backslashreplace")
        request = {"type": "StartDaemon", "label": label, "command": command}
        connection.sendall(json.dumps(request).encode() + b"\n")
        answer = connection.makefile("rb").readline()
    return int(json.loads(answer)["status"]) & 0xFF if answer else 255


if __name__ == "__main__":
    sys.exit(main())
