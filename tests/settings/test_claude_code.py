import json

import pytest

from blitz.paths import Home
from blitzd.settings.layers import load_settings


def read(folder, text, name="shop/.claude/settings.local.json"):
    (folder / name).parent.mkdir(parents=True)
    (folder / name).write_text(text)
    layered = load_settings(Home(folder / "blitz"), folder / "shop", {"HOME": str(folder)})
    return [str(rule) for rule in layered.rules], layered.warnings


def denying(*rules):
    return json.dumps({"permissions": {"deny": rules}})


def test_each_form_of_rule_means_what_it_does_to_claude_code(tmp_path):
    forms = {
        "Read(//etc/shop/**)": "read(/etc/shop/**)",
        "Read(~/Documents/*.pdf)": "read(~/Documents/*.pdf)",
        "Edit(/src/**/*.ts)": "write(./src/**/*.ts)",
        "Write(./.env)": "write(./.env)",
        "Read(secrets/**)": "read(**/secrets/**)",
        "Grep(*.key)": "read(*.key)",
        "Bash(npm run test:*)": "shell(npm run test *)",
        "Bash(git\u00a0push)": "shell(git push)",
        "Bash(*)": "shell",
        "WebFetch(domain:*.example.com)": "web(*.example.com)",
        "WebFetch(domain:*)": "web",
        "mcp__github": "mcp(github/*)",
        "mcp__github__delete_repo": "mcp__github__delete_repo",
        "Task(Explore)": "agent(Explore)",
        "NotebookEdit": "notebook_edit",
    }

    assert read(tmp_path, "\ufeff" + denying(*forms)) == (list(forms.values()), [])


def test_a_comment_or_a_last_comma_loses_no_rule(tmp_path):
    text = '{"permissions": { // Ours\n"deny": ["Read(//srv/**/x)", /* more */ ]}}'

    assert read(tmp_path, text) == (["read(/srv/**/x)"], [])


def test_in_the_users_file_one_slash_starts_from_that_files_folder(tmp_path):
    rules, _ = read(tmp_path, denying("Read(/plans/**)"), ".claude/settings.json")

    assert rules == [f"read({tmp_path}/.claude/plans/**)"]


@pytest.mark.parametrize("rule", ["Read(!sample.env)", "Agent(model:opus)", "Read(notes", "Todo(x)", "*", 7])
def test_a_rule_that_cannot_be_understood_is_named_and_the_others_hold(tmp_path, rule):
    rules, [warning] = read(tmp_path, denying(rule, "Read(.env)"))

    assert rules == ["read(.env)"]
    assert f"settings.local.json: skipped the deny rule {rule}: " in warning


@pytest.mark.parametrize("text", ['{"permissions": {"deny": ["Read"}}', "[]", '{"permissions": ["Read"]}'])
def test_a_file_that_cannot_be_understood_is_named(tmp_path, text):
    rules, [warning] = read(tmp_path, text)

    assert (rules, "settings.local.json" in warning, "no run starts" in warning) == ([], True, "deny" in text)
