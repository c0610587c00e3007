import pytest

from blitzd.masking.detection import command_environment


@pytest.mark.parametrize(
    "name",
    [
        "OPENAI_API_KEY",
        "GH_TOKEN",
        "AWS_SECRET_ACCESS_KEY",
        "PGPASSWORD",
        "MYSQL_PWD",
        "DB_PASS",
        "npm_config__authToken",
    ],
)
def test_secret_names_are_dropped_unless_allowed(name):
    assert name not in command_environment({name: "x"})
    assert command_environment({name: "x"}, allow=[name])[name] == "x"


@pytest.mark.parametrize(
    "value", ["postgres://me:pw@db/shop", "redis://:pw@cache", "Server=db;Password=pw", "ghp_" + "a" * 36]
)
def test_secret_values_are_dropped(value):
    assert "SETTING" not in command_environment({"SETTING": value})


def test_innocent_variables_stay():
    names = [
        "PATH",
        "PWD",
        "OLDPWD",
        "GIT_AUTHOR_NAME",
        "KEYBOARD_LAYOUT",
        "TOKENIZERS_PARALLELISM",
        "MAX_TOKENS",
    ]
    caller = dict.fromkeys([*names, "SSH_AUTH_SOCK", "XAUTHORITY"], "x") | {"URL": "ssh://git@host:22/a@b"}
    assert caller.items() <= command_environment(caller).items()


def test_named_secrets_are_dropped():
    assert "LOCAL" not in command_environment({"LOCAL": "x"}, secrets=["LOCAL"])


def test_gits_settings_are_kept_or_dropped_together():
    caller = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "a.b", "GIT_CONFIG_VALUE_0": "c"}
    assert caller.items() <= command_environment(caller).items()
    assert "GIT_CONFIG_COUNT" not in command_environment(caller | {"GIT_CONFIG_VALUE_0": "Authorization: x"})


def test_the_callers_terminal_habits_are_overridden():
    env = command_environment({"PAGER": "less", "GIT_EDITOR": "vim", "FORCE_COLOR": "1"})
    assert (env["PAGER"], env["GIT_EDITOR"], env.get("FORCE_COLOR")) == ("cat", "true", None)
    assert "NO_COLOR" not in env
