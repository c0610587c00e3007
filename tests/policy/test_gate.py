import pytest

from blitzd.core.effects import Read, Write
from blitzd.core.rules import check_rule

MODES = ["plan", "dont-ask", "default", "accept-edits", "auto", "bypass"]


def across_modes(judge_in):
    return " ".join(judge_in(mode).decision.verdict for mode in MODES)


@pytest.mark.parametrize(
    ("line", "options", "verdicts"),
    [
        ("ls -la | head", {}, "allow allow allow allow allow allow"),
        ("touch x", {}, "deny deny ask allow allow allow"),
        ("touch x", {"allow": ["shell(touch *)"]}, "deny allow allow allow allow allow"),
        ("touch x", {"allow": ["shell"], "ask": ["shell(touch *)"]}, "deny deny ask ask ask ask"),
        (
            "ls",
            {"allow": ["shell"], "ask": ["shell"], "deny": ["shell(ls)"]},
            "deny deny deny deny deny deny",
        ),
        ("ls", {"deny": ["run_shell_command"]}, "deny deny deny deny deny deny"),
        ("npm i", {"access": "network"}, "deny deny ask ask ask allow"),
        ("ls", {"access": "network"}, "deny deny ask ask ask allow"),
        ("npm i", {"access": "network", "allow": ["shell(npm i)"]}, "deny allow allow allow allow allow"),
        ("npm i", {"access": "network", "network": "on"}, "deny deny ask allow allow allow"),
        ("npm i", {"access": "network", "network": ["npm.example"]}, "deny deny ask allow allow allow"),
        (
            "npm i",
            {"access": "network", "network": "off", "allow": ["shell"]},
            "deny deny deny deny deny deny",
        ),
        ("ls", {"access": "host", "allow": ["shell"]}, "deny deny ask ask ask ask"),
        ("touch x", {"sandboxed": False}, "deny deny ask ask ask allow"),
        ("echo hi > x", {"sandboxed": False}, "deny deny ask ask ask allow"),
    ],
)
def test_a_command_in_each_mode(judge, line, options, verdicts):
    assert across_modes(lambda mode: judge.command(line, mode, **options)) == verdicts


def test_files_in_each_mode(judge):
    assert across_modes(lambda mode: judge.file(Read, "a", mode)) == "allow allow allow allow allow allow"
    assert across_modes(lambda mode: judge.file(Write, "a", mode)) == "deny deny ask allow allow allow"


@pytest.mark.parametrize(
    "line",
    [
        "git log && touch x",
        "git log > x",
        "git log $(touch x)",
        "git log `touch x`",
        "git log <(touch x)",
        "git log\ntouch x",
        "git log | tee x",
        "GIT_EXTERNAL_DIFF=./x git diff",
        "./git log",
        "git log; $X",
        "git log 'unclosed",
    ],
)
def test_an_allow_rule_covers_only_its_own_part(judge, line):
    assert judge.command(line, allow=["shell(git *)"]).decision.verdict == "ask"


def test_a_line_passes_when_each_part_does(judge):
    rules = ["shell(grep *)", "shell(head *)", "shell(pytest *)", "write(build/**)"]

    for line in ("grep a b | head", "cd pkg && pytest -q 2>&1 | tail", "pytest > build/log"):
        assert judge.command(line, allow=rules).decision.verdict == "allow"
    for line in ("pytest > log", "cd .. && pytest > build/log", "pytest > build/../log", "pytest > $OUT"):
        assert judge.command(line, allow=rules).decision.verdict == "ask"


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("git -C . push", "deny"),
        ("env A=1 git push", "deny"),
        ("true && /usr/bin/git push origin main", "deny"),
        ("bash -c 'git push'", "deny"),
        ("echo $(git push)", "deny"),
        ("git $ACTION", "ask"),
        ("echo git push | sh", "ask"),
        ("git commit -m push", "allow"),
    ],
)
def test_a_deny_rule_holds_in_bypass_however_the_command_is_written(judge, line, verdict):
    assert judge.command(line, "bypass", deny=["shell(git push)"]).decision.verdict == verdict


def test_what_cannot_be_understood_matches_no_allow_rule_and_asks_only_if_a_deny_rule_might_apply(judge):
    assert judge.command('eval "$X"', allow=["shell(*)"]).decision.verdict == "ask"
    assert judge.command('eval "$X"', "accept-edits").decision.verdict == "allow"
    assert judge.command('eval "$X"', "accept-edits", deny=["shell(rm *)"]).decision.verdict == "ask"


@pytest.mark.parametrize(
    ("pattern", "covered", "not_covered"),
    [
        ("src/**", "src/a/b.py", "lib/src/a.py"),
        ("src/", "src/a/b.py", "srcs/a.py"),
        ("*.md", "docs/a.md", "a.mdx"),
        ("./*.md", "a.md", "docs/a.md"),
        ("src/*.py", "src/a.py", "src/a/b.py"),
        ("./[[]id].ts", "[id].ts", "i.ts"),
    ],
)
def test_path_patterns(judge, pattern, covered, not_covered):
    verdicts = [
        judge.file(Write, path, allow=[f"write({pattern})"]).decision.verdict
        for path in (covered, not_covered)
    ]

    assert verdicts == ["allow", "ask"]


def test_a_file_that_may_not_be_read_is_kept_from_tools_links_and_commands(judge):
    (judge.workspace / ".env").symlink_to("real-settings")
    deny = {"mode": "bypass", "deny": ["read(.env)"]}

    for effect, path in [(Read, "sub/.ENV"), (Read, "real-settings"), (Write, "sub/.env")]:
        assert judge.file(effect, path, **deny).decision.verdict == "deny"
    for line in ("cat .env", "cd sub && cat ../.env", "wc < .env", "git log -p .env"):
        assert judge.command(line, **deny).decision.verdict == "deny"
    assert judge.command("grep -r KEY .", **deny).decision.verdict == "allow", "the sandbox hides the file"
    assert judge.command("tool --config=.env", sandboxed=False, **deny).decision.verdict == "deny"
    assert judge.command("grep -r KEY .", sandboxed=False, **deny).decision.verdict == "ask"


@pytest.mark.parametrize(
    "path", [".blitz/settings.toml", ".agents/agents/a.md", ".Claude/agents/a.md", ".mcp.json"]
)
def test_writing_what_gives_agents_their_rights_always_asks(judge, path):
    loose = {"mode": "bypass", "allow": ["write", "shell"]}

    for judgement in (
        judge.file(Write, path, **loose),
        judge.command(f"echo x > {path}", **loose),
        judge.command(f"cp x {path}", **loose),
    ):
        assert (judgement.decision.verdict, judgement.narrow_rules) == ("ask", [])
    assert judge.command(f"cat {path}", **loose).decision.verdict == "allow"


def test_in_a_workspace_that_holds_them_credentials_and_blitzs_state_are_off_limits(judge):
    judge.home = judge.workspace

    for effect, path in [(Read, ".ssh/id_ed25519"), (Write, ".blitz/config.toml")]:
        assert judge.file(effect, path, "bypass", allow=["read", "write"]).decision.verdict == "deny"


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("ls src && git status && cat a.txt | wc -l", "allow"),
        ("cat ../other", "ask"),
        ("cat ~/.ssh/id_ed25519", "ask"),
        ("cat out/file", "ask"),
        ("cd .. && ls", "ask"),
        ("wc < /etc/hostname", "ask"),
        ("cat *", "ask"),
        ("git -C sub status", "ask"),
    ],
)
def test_with_no_sandbox_a_reading_command_passes_only_within_the_workspace(judge, line, verdict):
    (judge.workspace / "out").symlink_to("..")

    assert judge.command(line, "accept-edits", sandboxed=False).decision.verdict == verdict


@pytest.mark.parametrize(
    ("line", "rules"),
    [
        ("ls && pytest -q", ["shell(pytest *) offline"]),
        ("rm -rf build > log", ["shell(rm -rf build) offline", "write(./log)"]),
        ('rm "$X"', []),
    ],
)
def test_the_rules_on_offer_are_narrow_and_enough(judge, line, rules):
    assert judge.command(line).narrow_rules == rules
    assert judge.command(line, allow=rules).decision.verdict == ("allow" if rules else "ask")


@pytest.mark.parametrize(
    "text", ["", "shell(", "shell()", "shell(a | b)", "shell(it's)", "grep(x)", "write(!a)"]
)
def test_a_malformed_rule_is_refused(text):
    with pytest.raises(ValueError, match=r"\w"):
        check_rule(text)


def test_rules_written_for_other_agents_read_the_same():
    assert [*map(check_rule, ["Bash(npm test:*)", " Edit( src/** ) "])] == [
        "shell(npm test *)",
        "write(src/**)",
    ]


def test_an_approval_that_was_given_offline_does_not_bring_the_network_or_the_host(judge):
    remembered = judge.command("pytest").narrow_rules
    online = judge.command("pytest", access="network", allow=remembered)

    assert (online.decision.verdict, online.narrow_rules) == ("ask", ["shell(pytest *)"])
    assert judge.command("pytest", sandboxed=False, allow=remembered).decision.verdict == "ask"


def test_a_person_is_told_of_the_network_whatever_else_makes_a_call_ask(judge):
    assert "network" in judge.command("$PY x.py", access="network", deny=["shell(git push)"]).why_ask


@pytest.mark.parametrize(
    "line",
    [
        "source .venv/bin/activate && pytest",
        "export PYTHONPATH=src; pytest",
        "pytest > $TMPDIR/log 2>&1",
        "make && git commit -am 'Explain .blitz'",
        "grep -r x . --exclude=.env; find . -name .env; git check-ignore .env",
        "git add .blitz && python .agents/skills/lint/run.py",
    ],
)
def test_rules_about_other_things_do_not_stall_everyday_work(judge, line):
    rules = {"deny": ["shell(git push)", "read(.env)"], "ask": ["write(migrations/**)"]}

    assert judge.command(line, "accept-edits", **rules).decision.verdict == "allow"


@pytest.mark.parametrize(
    "line",
    [
        "d=.blitz; mkdir $d; echo x > $d/settings.toml",
        "mkdir -p .claude; cp -r agents .claude/",
        """python -c 'open(".mcp.json", "w")'""",
    ],
)
def test_a_line_that_may_create_what_gives_agents_their_rights_asks(judge, line):
    assert judge.command(line, "bypass").decision.verdict == "ask"
