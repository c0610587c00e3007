"""Which variables and values are secret, and the scrubbed environment of commands.

Values are found by pattern and not by each format's parser: they are needed as the file spells them, even in
a line that is commented out.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap

from blitzd.masking.files import is_in_use, is_secret_file, is_users_build_script, original_of

_UNATTENDED = {
    **dict.fromkeys(["PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER", "SYSTEMD_PAGER"], "cat"),
    # A prepared message is taken as it stands, and git gives up on an empty one.
    **dict.fromkeys(["EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"], "true"),
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "SSH_ASKPASS_REQUIRE": "never",
    "PIP_NO_INPUT": "1",
    "DEBIAN_FRONTEND": "noninteractive",
    # Python holds back what it prints to a pipe, so a server's log would come late or never.
    "PYTHONUNBUFFERED": "1",
}
# NO_COLOR is not set in their place: output is a pipe anyway, and some projects' tests fail under it.
_TERMINAL = {"FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "COLORTERM", "GPG_TTY"}

_SECRET_VARIABLE = re.compile(
    r"""
    (TOKEN|SECRETS?|PASSWORDS?|PASSWD|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE|SECRET)KEY)\d*(_|$)
    | (^|_)(KEYS?|PASS|AUTH|AUTHORIZATION|CREDS|PAT|JWT|COOKIE|DSN|WEBHOOK)\d*(_|$)
    | _PWD$ | _CUSTOM_HEADERS$ | ^(OP|BW)_SESSION
    """,
    re.VERBOSE | re.IGNORECASE,
)
_INNOCENT_NAME = re.compile(r"SSH_AUTH_SOCK|PASSWORD_STORE_DIR|GIT_CONFIG_KEY_\d+")
_SECRET_VALUE = re.compile(
    r"""
    ://[^/\s:@]*:[^/\s@]+@ | https?://[\w-]{20,}@
    | PRIVATE\ KEY-----
    | (?i: \b(password|pwd|token|secret|api[_-]?key|accountkey)=[^\s;&] | \bauthorization[:=] | ^bearer\s )
    | ^(sk-|sk_live_|gh[opsur]_|github_pat_|glpat-|xox[abprs]-|hf_|AIza)[\w-]{20,}$ | ^AKIA[A-Z0-9]{16}$
    """,
    re.VERBOSE,
)

# The value is only looked ahead at, so that settings inside it, as in a connection string, are found too.
_SETTING = re.compile(
    r"""
    (?P<opening> ^[ \t#;-]* (?:(?:export|set|declare\ -x)[ \t]+)? )?
    (?<![\w.]) (?P<name>[A-Za-z_][\w.-]{0,127}) ["']? [ \t]* (?P<sign>=>|[:?]?=|:) [ \t]*
    (?= (?P<quote>"{3}|'{3}|["'`]) (?P<quoted>(?:\\[\s\S]|(?!(?P=quote))[^\\])*+) (?P=quote) (?![\w"'])
      | [|>][+-]?\n (?P<block> (?P<indent>[ ]+).* (?:\n(?P=indent).*)* )
      | (?P<bare>(?(opening).*|[^\s;&,"']{0,512})) )
    """,
    re.VERBOSE | re.MULTILINE,
)
# Maven's elements, and NuGet's pairs of attributes.
_XML_SETTING = re.compile(r'<([\w.-]+)>([^<\n]+)</|(?:key|name)="([\w.-]+)"\s+value="([^"\n]+)"')
_NETRC_PASSWORD = re.compile(r"\bpassword\s+(\S+)")
_NETRC_LOGIN = re.compile(r"\b(?:machine|login)\s+\S+\s+password\s+(\S*[^\sA-Za-z.,]\S*)")
# As in a log, a command line or Redis's settings.
_LOOSE_PASSWORD = re.compile(r"""(?i)(?:password|requirepass):?\s++["']?+([^\s"',;=]++)(?<!:)(?!=)""")
_AUTHORIZATION_HEADER = re.compile(r"(?i)authorization\W{1,5}+(?:bearer|basic|token) ([\w.~+/=-]{12,})")
_PLIST_SETTING = re.compile(r"<key>([\w.-]+)</key>\s*<string>([^<\n]+)<")
_PGPASS_PASSWORD = re.compile(r"^(?:[^:\n]*:){4}(.+)", re.MULTILINE)
# A host's name has `__` for each dot. Its value is `user:password`, or a token.
_BUNDLER_LOGIN = re.compile(
    r'^BUNDLE_(?=\S*?__)\S++ "(?:[^\s:"]++:|(?=\w[^"]{11})(?=[^"\n]*\d))([^\s"/]++)"', re.MULTILINE
)
_YARN_LOGIN = re.compile(r'(_auth|_authToken|_password)"? "?([^\s"$=:][^\s"]*)')
# Groovy's and Clojure's `password "…"`, and the last argument of sbt's `Credentials`.
_SCRIPT_LOGIN = re.compile(
    r"""
    (?: (?i:password|passphrase)[ ]*+[=(]?[ ]*+ | \bCredentials\((?:[^,\n]{1,200},\s*+){3} )
    (?: "(?![),\]:=])([^\s"$]+)" | '(?![),\]:=])([^\s']+)' )
    """,
    re.VERBOSE,
)
_QUOTED_WORD = re.compile(r"""["']([\w.-]{20,})["']""")
_GIT_URL_HEADING = re.compile(r'^\[url "(.+)"\]', re.MULTILINE)
_ONLY_A_VALUE = re.compile(r"[^\s=:#]{8,}=*")
_AUTHORIZATION = re.compile(r"(?i:bearer|basic) ([\w.~+/=-]{12,})")
_PASSWORD_NAME = re.compile(r"(?i)(password|passwd|secret(_?key)?)$")
_ONLY_A_PASSWORD = re.compile(r"(?i)pass(word|wd|phrase)$")
# Names that leave no doubt, unlike `cacheKey` or `nextPageToken`.
_SURELY_SECRET_NAME = re.compile(
    r"""(?ix) (pass(word|wd|phrase)?|secret|bearer|authorization|credentials?)$
    | (api|access|secret|private)[_.-]?key$ | (?<!page)(?<!page[_-])(?<!next)(?<!next[_-])tokens?$"""
)
_CHOSEN_NAME = re.compile(r"(?i)(secret|[_.-]pass)$")
_WITH_SYMBOL = re.compile(r"(?=.*[!#$%&*<>?@^])\w[^\s(]{7,}")
_SENTENCE_OR_REFERENCE = re.compile(r".* .*|[a-z]+([._][a-z]+)+")
_VAGUE_NAMES = {"key", "keys", "pass"}
_PASSWORD_LIKE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^\s(){}\[\]<>]{8,}")
_LONG_WORD = re.compile(r"(?=.*[a-z][A-Z])[\w+/=-]{16,}")
_URL_LOGIN = re.compile(r"""://(?:[^/\s:@"']*:([^/\s"']+)|([\w-]{20,}))@""")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----((?:[^-]++|-(?!----[BE]))*+)-----END")
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{20,}")
_SECRET_NAME = re.compile(r"(^|_)(SALT|PEPPER|PW|PIN|MNEMONIC)$")
# Names of settings that only describe a secret, or that are published.
_PUBLIC_NAME = re.compile(
    r"""(^|_)(PUBLIC|PUBLISHABLE)_ | (^|_)(ID|NAME|USER|USERNAME|EMAIL|TYPE|HOST|DOMAIN|PORT|PATH|FILE|DIR|TTL
    |SECONDS|MINUTES|DAYS|EXPIRY|EXPIRES(_IN)?|TIMEOUT|LENGTH|SIZE|ALGORITHM|HEADER|PREFIX|PROVIDER|MODE|METHOD
    |ENABLED|REGION|VERSION|SHA|COMMIT|DIGEST|IMAGE)$""",
    re.VERBOSE,
)
_NO_SECRET = re.compile(
    r"(?i:true|false|yes|no|on|off|null|none|[01])|\W*|\$[A-Z_]+|\$[A-Z][A-Z\d]*(_[A-Z]+)+|\$[a-z]+(_[a-z]+)+"
    r"|\$[{(].*[})]|\{\s*[\"{].*|\[.*\]|<.*>"
    r"|(~|\.{1,2})/.*|(/[a-z_.][\w.-]*){2,}|[\w./-]+\.(json|pem|key)|-----.*-----"
    r"""|[A-Za-z_]+(\.[A-Za-z_]+)+(,|\((["')].*)?)""",
    re.DOTALL,
)
_CODE = re.compile(r"\.(py[ic]?|[cm]?[jt]sx?|go|rs|rb|java|kt|swift|php|cs|c|h|cpp|exs?|tf|md|rst|html)$")
_REMEMBERED_NAMES = 4096


def command_environment(
    caller: Mapping[str, str], *, secrets: Collection[str] = (), allow: Collection[str] = ()
) -> dict[str, str]:
    """The caller's environment, set so that nothing waits for a person.

    Variables that are in `secrets` or look secret are dropped, unless they are in `allow`.
    """
    dropped = {
        name
        for name, value in caller.items()
        if name not in allow and (name in secrets or name in _TERMINAL or looks_secret(name, value))
    }
    return without(caller, dropped) | _UNATTENDED


def without(env: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    if any(name.startswith("GIT_CONFIG_VALUE_") for name in names):
        # Git refuses to run if a value that GIT_CONFIG_COUNT counts is missing.
        names = {*names, "GIT_CONFIG_COUNT"}
    return {name: value for name, value in env.items() if name not in names}


def looks_secret(name: str, value: str) -> bool:
    return bool(
        (_SECRET_VARIABLE.search(name) and not _INNOCENT_NAME.fullmatch(name)) or _SECRET_VALUE.search(value)
    )


@dataclass(frozen=True)
class Secret:
    name: str
    value: str
    """A single line. A value of several lines makes several secrets."""


def secrets_in_text(path: str, text: str) -> Iterator[Secret]:
    yield from _secrets_in_settings(path := original_of(path), text)
    if is_users_build_script(path):
        yield from (Secret("password", double or single) for double, single in _SCRIPT_LOGIN.findall(text))
        yield from (Secret("token", word) for word in _QUOTED_WORD.findall(text) if looks_secret("", word))


def _secrets_in_settings(path: str, text: str) -> Iterator[Secret]:
    file_name = path.rpartition("/")[2]
    if not (is_secret_file(path) or path.endswith("/.git/config")):
        yield from obvious_secrets(text)
        if _is_secret_name(file_name) and "." not in file_name[1:] and _ONLY_A_VALUE.fullmatch(text.strip()):
            yield Secret(file_name, text.strip())
        return
    if not _CODE.search(file_name):
        yield from _candidates(file_name, text)
        return
    if is_in_use(file_name):
        yield from obvious_secrets(text)
    for secret in _candidates(file_name, text) if _RANDOM.search(text) else ():
        # In source code such as credentials.py, what follows `token =` is mostly an expression.
        if _RANDOM.search(secret.value) and "(" not in secret.value:
            yield secret


def obvious_secrets(text: str) -> Iterator[Secret]:
    """The secrets in ordinary settings or code, where both the name and the value must look secret."""
    for setting in _SETTING.finditer(text):
        name, value = setting["name"], _value_of(setting)
        if "://" in value:
            yield from (each for each in _logins(name, value) if _PASSWORD_LIKE.fullmatch(each.value))
        elif _PASSWORD_LIKE.fullmatch(value) and _is_secret_name(name):
            is_literal = setting["quoted"] or not re.fullmatch(r"[a-z_]+\d?([._][a-z_]+\d?)*[,;]?", value)
            if _RANDOM.search(value) or (is_literal and _PASSWORD_NAME.search(name)):
                yield from secrets_in_setting(name, value)
    for heading in _GIT_URL_HEADING.findall(text):
        yield from _logins("password", heading)
    yield from _private_keys("private-key", text)


def named_secrets(text: str) -> Iterator[Secret]:
    """In data of any format: passwords, and the values with a secret's name that are more than words."""
    yield from _logins("password", text)
    yield from (Secret("password", value) for value in _NETRC_LOGIN.findall(text))
    for value in filter(_PASSWORD_LIKE.fullmatch, _LOOSE_PASSWORD.findall(text)):
        yield from secrets_in_setting("password", value)
    yield from (Secret("authorization", value) for value in _AUTHORIZATION_HEADER.findall(text))
    settings = [(each["name"], _value_of(each), each["quote"]) for each in _SETTING.finditer(text)]
    in_xml = (each[:2] if each[0] else each[2:] for each in _XML_SETTING.findall(text))
    elements = ((name, value, "<") for name, value in (*_PLIST_SETTING.findall(text), *in_xml))
    for name, value, quote in (*settings, *elements):
        if name.lower() == "pwd" and not value.startswith("/"):
            yield from secrets_in_setting("password", value)
        elif _is_named_secret(name, value, is_quoted=bool(quote)):
            yield from secrets_in_setting(name, value)


def _is_named_secret(name: str, value: str, *, is_quoted: bool) -> bool:
    if _ONLY_A_PASSWORD.search(name):
        return is_quoted or not _SENTENCE_OR_REFERENCE.fullmatch(value)
    if is_quoted and _CHOSEN_NAME.search(name) and _WITH_SYMBOL.fullmatch(value):
        return _is_secret_name(name)
    is_token = _PASSWORD_LIKE.fullmatch(value) or _LONG_WORD.fullmatch(value)
    return bool(is_token) and name.lower() not in _VAGUE_NAMES and _is_secret_name(name)


def secrets_in_setting(name: str, value: str) -> Iterator[Secret]:
    is_named, is_public = _is_secret_name(name), _is_public_name(name)
    if "PRIVATE KEY" in value:
        yield from _private_keys(name, value)
    elif re.match(r"[\w+:]+://", value):
        # The rest of an address is what the model needs to work with it.
        yield from _logins(name, value)
        path = value.partition("://")[2].partition("/")[2]
        yield from (Secret(name, part) for part in re.findall(r"[\w-]+", path) if _RANDOM.search(part))
    elif header := _AUTHORIZATION.fullmatch(value):
        yield Secret(name, header[1])
    elif is_named and not is_public and re.fullmatch(r"\[.*\]|\$\{\w+:?-.*\}", value):
        # A list of keys, or a variable's default.
        parts = re.findall(r"\w[\w.+/=-]*", value)
        yield from (Secret(name, part) for part in parts if _RANDOM.search(part))
    elif not _NO_SECRET.fullmatch(value):
        is_token = not re.search(r"[\s;]|=[^=]", value) and (looks_secret("", value) or _RANDOM.search(value))
        if (is_named or is_token) and not is_public:
            yield from (Secret(name, line.strip()) for line in value.splitlines() if line.strip())


@lru_cache(_REMEMBERED_NAMES)
def may_name_secret(name: str) -> bool:
    return name.lower() == "pwd" or (_is_secret_name(name) and not _is_public_name(name))


def is_surely_secret_name(name: str) -> bool:
    return bool(_SURELY_SECRET_NAME.search(name))


def _is_public_name(name: str) -> bool:
    words = _words(name)
    return bool(_PUBLIC_NAME.search(words)) and not re.search("SECRET(_ID|_KEY)?$|PASSWORD$", words)


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).upper()


def _is_secret_name(name: str) -> bool:
    return looks_secret(words := _words(name), "") or bool(_SECRET_NAME.search(words))


def _candidates(file_name: str, text: str) -> Iterator[Secret]:
    if file_name == ".pgpass":
        yield from (Secret("password", value) for value in _PGPASS_PASSWORD.findall(text))
        return
    if file_name.lower().endswith((".xml", ".config")):
        for element, content, key, value in _XML_SETTING.findall(text):
            yield from secrets_in_setting(element or key, (content or value).strip())
        return
    for setting in _SETTING.finditer(text):
        yield from secrets_in_setting(setting["name"], _value_of(setting))
    yield from _private_keys(file_name, text)
    yield from _logins("password", text)
    if file_name == "config":
        yield from (Secret("password", value) for value in _BUNDLER_LOGIN.findall(text))
    if file_name == ".yarnrc":
        yield from starmap(Secret, _YARN_LOGIN.findall(text))
    if file_name == ".netrc":
        yield from (Secret("password", value) for value in _NETRC_PASSWORD.findall(text))
    if _ONLY_A_VALUE.fullmatch(text.strip()):
        # The file is the value, as with Docker's secrets and Rails' master.key.
        yield Secret(file_name, text.strip())


def _value_of(setting: re.Match[str]) -> str:
    if (bare := setting["bare"]) is None:
        return setting["quoted"] or (setting["block"] or "").strip()
    if setting["sign"] == ":" and bare.startswith("//"):
        # A bare address, as in a list.
        return ""
    if setting["opening"] is not None:
        return re.split(r"(?:^|\s)#(?:\s|$)|\s#", bare)[0].strip().strip("\"'")
    # Inside another value, a colon is more likely part of an address.
    return "" if setting["sign"] == ":" else bare


def _logins(name: str, text: str) -> Iterator[Secret]:
    for password, token in _URL_LOGIN.findall(text):
        if not _NO_SECRET.fullmatch(password or token):
            yield Secret(name, password or token)


def _private_keys(name: str, text: str) -> Iterator[Secret]:
    for body in _PRIVATE_KEY.findall(text):
        lines = re.split(r"\s|\\+[rn]", body)
        yield from (Secret(name, line) for line in lines if re.fullmatch(r"[A-Za-z0-9+/=]{8,}", line))
