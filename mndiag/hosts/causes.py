"""Why a command did not start on a host, or ended early: the cause and its cure, from all that was printed."""

import re

from mndiag.hosts.shell import GAVE_UP, OLDEST_PYTHON, STARTED
from mndiag.hosts.slurm import IDLE_REMARK, why_the_job_ended
from mndiag_workloads.wire import Record


class Closed(Record, frozen=True):
    """The session is over. `code` is that of the finding, if this was not meant to happen."""

    code: str
    reason: str
    # Given if the cause has a better remedy than the code's usual one.
    remedy: str | None = None


_QUOTED_LINES = 4
_QUOTED_CHARACTERS = 300
_SSH_CHATTER = re.compile(
    r"debug\d: |OpenSSH_|Authenticated to |Transferred: |Bytes per second: |Warning: Permanently added "
)
_PYTHON_ERROR = re.compile(r"^(?:[\w.]+Error: |.*: No module named |.*: Error while finding module ).*", re.M)
_SSH_ERROR = re.compile(
    r"^(?:ssh: |channel \d+: open failed|Unable to negotiate |Bad server host key|Received disconnect "
    r"|\S+: Permission denied \().*",
    re.M,
)

_INSTALL_PYTHON = f"Install Python {OLDEST_PYTHON} or later there. If it is not on PATH, name it with --remote-python."
_MOVE_CACHE = "set XDG_CACHE_HOME in these hosts' login environment to another folder, and run `mndiag stage` again."
_NOEXEC = Closed(
    "noexec",
    "{0} is on a file system that is mounted noexec, where programs cannot run",
    f"Mount it without noexec, or {_MOVE_CACHE}",
)

# Each table maps a pattern to a cause. A pattern's groups fill the braces of the reason.
_LOGIN_CAUSES = {
    r"pam_slurm_adopt|Access denied: user .* has no active jobs": Closed(
        "ssh-failed",
        "Slurm's PAM module (pam_slurm_adopt) refuses the login, because you have no job on the host",
        "Allocate the hosts with salloc or sbatch, and run mndiag inside the job without a host list.",
    ),
    r"(?i)password has expired|password change required|required to change your password": Closed(
        "ssh-failed", "the account's password has expired", "Log in with `ssh HOST` and change the password."
    ),
    r"(?i)account has expired": Closed(
        "ssh-failed", "the account has expired", "Ask the administrator to renew the account, or use USER@HOST."
    ),
    r"This account is currently not available": Closed(
        "ssh-failed",
        "the account's login shell is nologin",
        "Give the account a real shell (chsh), or name another account as USER@HOST.",
    ),
    r"System is (booting up|going down)": Closed(
        "ssh-failed", "the host refuses logins because it is {0}", "Wait until the host is up, and run again."
    ),
    r"no matching ([\w ]+) found\. Their offer: (\S+)": Closed(
        "ssh-failed",
        "ssh found no matching {0}; the host offers {1}",
        "Allow one of these in your SSH configuration (KexAlgorithms, Ciphers, MACs or HostKeyAlgorithms).",
    ),
    r"Bad server host key: Invalid key length": Closed(
        "ssh-failed",
        "its RSA host key is shorter than RequiredRSASize in your SSH configuration allows",
        "Give the host a longer key, or lower RequiredRSASize.",
    ),
}
_SCRIPT_CAUSES = {
    rf"{GAVE_UP} old-python (\S+) (.*)": Closed(
        "old-python", f"{{1}} is Python {{0}}, and mndiag needs Python {OLDEST_PYTHON} or later", _INSTALL_PYTHON
    ),
    rf"{GAVE_UP} no-python": Closed(
        "old-python", f"no python3 is on its PATH, and mndiag needs Python {OLDEST_PYTHON} or later", _INSTALL_PYTHON
    ),
    rf"{GAVE_UP} noexec (.*)": _NOEXEC,
    r"(/.*): failed to map segment from shared object": Closed(
        "noexec",
        "{0} cannot be loaded; the usual cause is a file system that is mounted noexec",
        _NOEXEC.remedy,
    ),
}
# These take the caller's code, since they can befall both a run and staging.
_PYTHON_CAUSES = {
    rf"{GAVE_UP} no-such-python (.*)": Closed(
        "", "{0} does not exist there", "Give --remote-python the path of a Python on these hosts."
    ),
    rf"{GAVE_UP} broken-python (.*?):? *$": Closed(
        "", f"no Python {OLDEST_PYTHON} or later works there; it tried {{0}}", _INSTALL_PYTHON
    ),
}
_STORAGE_CAUSES = {
    r"\[Errno 28\] (.*)": Closed("", "a disk is full ({0})", "Free some space there"),
    r"\[Errno 122\] (.*)": Closed("", "your disk quota is used up ({0})", "Free some of your quota there"),
    r"\[Errno 30\] (.*)": Closed("", "a file system is read-only ({0})", "Mount it for writing"),
    r"\[Errno 13\] (.*)": Closed("", "your account may not use a file or folder ({0})", "Correct its permissions"),
}


def mounted_noexec(path: str) -> Closed:
    return Closed(_NOEXEC.code, _NOEXEC.reason.format(path[:_QUOTED_CHARACTERS]), _NOEXEC.remedy)


def _first_match(causes: dict[str, Closed], text: str) -> Closed | None:
    for pattern, cause in causes.items():
        if match := re.search(pattern, text, re.M):
            details = (group[:_QUOTED_CHARACTERS] for group in match.groups())
            return Closed(cause.code, cause.reason.format(*details), cause.remedy)
    return None


def _without_chatter(text: str) -> str:
    lines = (line.strip() for line in text.splitlines())
    return "\n".join(line for line in lines if line and not IDLE_REMARK.match(line) and not _SSH_CHATTER.match(line))


def last_words(complaints: str) -> str:
    """What best explains an ending: Python's or ssh's own error, else the last few lines after the login."""
    text = _without_chatter(complaints.rpartition(STARTED)[2])
    lines = _PYTHON_ERROR.findall(text)[-1:] or _SSH_ERROR.findall(text)[:1] or text.splitlines()[-_QUOTED_LINES:]
    return "; ".join(line[:_QUOTED_CHARACTERS].rstrip(".") for line in lines)


def _why_the_login_failed(status: int | None, complaints: str, output: str) -> Closed:
    if "IDENTIFICATION HAS CHANGED" in complaints:
        return Closed("host-key-changed", "its host key is not the one on record")
    if "Host key verification failed" in complaints:
        return Closed(
            "host-key-unknown", "its host key is " + ("revoked" if "REVOKED" in complaints else "not on record")
        )
    if cause := _first_match(_LOGIN_CAUSES, _without_chatter(f"{complaints}\n{output}")):
        return cause
    if status in (None, 255) or "srun:" in _without_chatter(complaints):
        return Closed("ssh-failed", last_words(complaints) or "the connection ended before the login")
    said = last_words(complaints) or last_words(output)
    return Closed(
        "ssh-failed",
        f"the login ended with status {status} before it ran mndiag's command" + (f": {said}" if said else ""),
        "Check the account's login shell and its start-up files: `ssh HOST echo ok` must print ok.",
    )


def why_nothing_started(status: int | None, complaints: str, code_if_not_ssh: str, output: str = "") -> Closed:
    """Explain a session that ended before its program answered. `complaints` is its stderr, `output` its stdout."""
    if ended := why_the_job_ended(complaints):
        return Closed("interrupted", ended)
    if STARTED not in complaints and STARTED in output:
        # The login sends stderr to stdout.
        complaints = output
    _, started, text = complaints.rpartition(STARTED)
    if not started and (status in (None, 255) or not _PYTHON_ERROR.search(text)):
        return _why_the_login_failed(status, complaints, output)
    text = _without_chatter(text)
    if cause := _first_match(_SCRIPT_CAUSES, text):
        return cause
    if cause := _first_match(_PYTHON_CAUSES, text):
        return Closed(code_if_not_ssh, cause.reason, cause.remedy)
    if cause := _first_match(_STORAGE_CAUSES, text):
        return Closed(code_if_not_ssh, cause.reason, f"{cause.remedy}, or {_MOVE_CACHE}")
    reason = last_words(text) or f"the session ended with status {status}"
    transport_failed = status in (None, 255) or "srun:" in reason
    return Closed("ssh-failed" if transport_failed else code_if_not_ssh, reason)


def why_the_agent_ended(complaints: str) -> Closed:
    """Explain a session that ended after its agent had started."""
    if ended := why_the_job_ended(complaints):
        return Closed("interrupted", ended)
    if cause := _first_match(_STORAGE_CAUSES, last_words(complaints)):
        return Closed("host-lost", f"its agent stopped because {cause.reason}", f"{cause.remedy}, and run again.")
    return Closed("host-lost", last_words(complaints) or "its agent or its connection ended")
