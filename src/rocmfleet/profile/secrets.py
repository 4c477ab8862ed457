"""Telling a secret from a setting. Every user of a host can read what a profile puts there."""

import re
from collections.abc import Collection

HIDDEN = "(not shown)"
# A line of one of our files, or of a diff of one.
ASSIGNMENT = re.compile(r"""(?m)^([-+ ]?(?:export |Environment=")?([A-Za-z_]\w*)=)(.*)$""")
LOGIN_IN_ADDRESS = re.compile(r"://[^/@\s]*:[^/@\s]+@")
SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|PASS|PASSPHRASE|CREDENTIALS?|APIKEY|KEY|PAT)$|(^|_)(SECRET|PASSWORD)_",
    re.IGNORECASE,
)
# A switch, a number, or the path of the file that holds the secret.
HARMLESS_VALUE = re.compile(r"|[0-9]{1,3}|true|false|yes|no|on|off|/[\w./-]*", re.IGNORECASE)
SECRET_VALUE = re.compile(
    r"://[^/@\s]*:[^/@\s]+@"  # A password in an address.
    r"|://[^/@\s:]{16,}@"  # A token in place of its user.
    r"|[?&;](access_token|token|api_?key|key|password|secret|sig)=[^&\s]"
    r"|(?<![\w/.-])(hf_|ghp_|github_pat_|glpat-|pypi-|sk-)[\w-]{20,}"
    r"|-----BEGIN .*PRIVATE KEY",
    re.IGNORECASE,
)
SUSPICIOUS = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPH|(?<![a-z])(PASS|PW|PWD|PAT)(?![a-z])|KEY|AUTH|CRED|LICEN[CS]E|\S@"
    r"|(?<![a-z0-9+])(?=[a-z+]*[0-9])(?=[0-9+]*[a-z])[a-z0-9+]{20,}",  # A long run of letters and digits.
    re.IGNORECASE,
)


def is_secret(name: str, value: str) -> bool:
    """Whether a variable is surely a secret. A profile with one is refused, so this errs towards no."""
    named_so = SECRET_NAME.search(name) and not HARMLESS_VALUE.fullmatch(value)
    return bool(named_so or SECRET_VALUE.search(value))


def may_be_secret(line: str) -> bool:
    """Whether somebody's line may hold a secret. It is then only left alone, so this errs towards yes."""
    return bool(SUSPICIOUS.search(line) or SECRET_VALUE.search(line))


def without_secrets(text: str, spared: Collection[str] = ()) -> str:
    """Hide each password in an address, and the value of each secret variable that is not `spared`."""

    def hide(match: re.Match[str]) -> str:
        is_hidden = match[2] not in spared and is_secret(match[2], match[3].strip("'\""))
        return match[1] + HIDDEN if is_hidden else match[0]

    text = ASSIGNMENT.sub(hide, text)
    return text if "mirror" in spared else LOGIN_IN_ADDRESS.sub(f"://{HIDDEN}@", text)
