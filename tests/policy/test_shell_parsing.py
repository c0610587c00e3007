import pytest

from blitzd.policy.shell.model import Word
from blitzd.policy.shell.parser import parse_line

LIMIT = 127 * 1024


def shown(word):
    return word.text if word.literal else f"<{word.text}>"


def commands(line):
    """Each part, with a passive one in brackets and a non-literal word in angles."""
    texts = [(" ".join([*p.assignments, *map(shown, p.words)]), p.passive) for p in line.parts]
    return [f"[{text}]" if passive else text for text, passive in texts]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("cd pkg && pytest -q 2>&1 | tail -20", ["cd pkg", "pytest -q", "tail -20"]),
        ("set -euo pipefail; a & b || ! c |& d", ["set -euo pipefail", "a", "b", "c", "d"]),
        ('for f in *.py $(a); do wc -l "$f"; done', ["a", 'wc -l <"$f">']),
        ("while IFS= read -r l; do a; done < f", ["read -r l", "a"]),
        ("if a; then b; elif c; then d; else (e; { f; }); fi", list("abcdef")),
        ("case $(a) in x|y*) b;; *) c;; esac", list("abc")),
        ('[ -f "$f" ] && [[ -n $a || $b == c ]]', ['[ -f <"$f"> ]', "[[ -n <$a> || <$b> == c ]]"]),
        ('echo "exit $?" ${PIPESTATUS[0]} ${f%.py}', ['echo <"exit $?"> <${PIPESTATUS[0]}> <${f%.py}>']),
        ("a `b` `c` <(d)", ["b", "c", "d", "a <`b`> <`c`> <<(d)>"]),
        ("x=$(a) y=2", ["a"]),
        ("a <<E | b\n$(c) `d` \\$(no)\nE\ne", list("cdabe")),
        ("a <<'E'\n$(no)\nE", ["a"]),
        ("a <<-A <<B\n\tno\n\tA\nno\nB\nb", ["a", "b"]),
        ("a <<< $(b) c", ["b", "a c"]),
        ("a 2>/dev/null b | c >/dev/null d 0<f", ["a b", "c d"]),
        ("a\n\\b", ["a", "b"]),
        ("a \\\n  b # c\nd#e ''#f", ["a b", "d#e #f"]),
        ("a # b \\\nc", ["a", "c"]),
        (r"""g'i't "a\"\b" c\ d $'e\tf' $ "g$" é""", ['git a"\\b c d e\tf $ g$ é']),
        (
            "a {b,c} {1..3} ~ b=~ [ab] '*' {} HEAD@{1} HEAD~1",
            ["a <{b,c}> <{1..3}> <~> <b=~> <[ab]> * {} HEAD@{1} HEAD~1"],
        ),
        ("echo done if }", ["echo done if }"]),
        ("time (a; b); time A=1 c", ["a", "b", "A=1 c"]),
        ("a | time b", ["a", "[time b]", "b"]),
        ("LC_ALL=C CI=1 A=1 TZ=$x a", ["A=1 TZ=$x a"]),
        ("export NO_COLOR=1", ["export NO_COLOR=1"]),
        ("A=1 env B=2 nice -n 5 a", ["[A=1 env B=2 nice -n 5 a]", "[A=1 B=2 nice -n 5 a]", "A=1 B=2 a"]),
        ("timeout -k 1 5 a", ["[timeout -k 1 5 a]", "a"]),
        ("./timeout 5 a", ["./timeout 5 a", "a"]),
        ("command -v a", ["command -v a"]),
        ("A=1 bash -ec 'a | b'", ["[A=1 bash -ec a | b]", "A=1 a", "A=1 b"]),
        ("BASH_ENV=x bash -c ''", ["BASH_ENV=x bash -c "]),
        ("bash build.sh", ["bash build.sh"]),
        ("eval 'a;' b", ["[eval a; b]", "a", "b"]),
        ("sudo -u me a", ["sudo -u me a", "a"]),
        ("xargs -0 grep -n x", ["[xargs -0 grep -n x]", "grep -n x <(its input)>"]),
        ("xargs -I% a %.b c", ["[xargs -I% a %.b c]", "a <%.b> c"]),
        (r"find -exec a {} \; -ok b + {} +", ["find -exec a {} ; -ok b + {} +", "a <{}>", "b + <{}>"]),
    ],
)
def test_every_command_is_found(text, expected):
    line = parse_line(text)
    assert (line.unclear, commands(line)) == (None, expected)


def test_a_commit_message_in_a_here_document_is_clear():
    line = parse_line("git commit -m \"$(cat <<'EOF'\nFix(cart): don't call `sum` on $x\n\nMore.\nEOF\n)\"")
    assert (line.unclear, [part.program for part in line.parts]) == (None, ["cat", "git"])


@pytest.mark.parametrize(
    "text",
    [
        *("a 'b", 'a "b', "a $(b", "a `b", "a )", "a &&", "if a; then b", "a >", "a <<E\nb", "x=(a b)"),
        *("$a b", "a* b", "{a,b}", "$(a)", "xargs env", "xargs -I{} sh -c 'a {}'", "find . $x"),
        *('eval "$a"', 'sh -c "$a"', "a | sh", "bash -s x", "bash /dev/stdin", "bash <(a)", "zsh -c a"),
        *("sh -c 'a &>/dev/null b'", "bash -O extglob -c a", "env -S 'a b'", "timeout $t a", "watch a"),
        *("source a", ". a", "f() { a; }", "function f { a; }", "alias a=b", "trap a EXIT", "coproc a"),
        *("set -a", "set -o posix", "shopt -s extglob", "hash -p a b", "command source a", "time ! a"),
        *("PATH=. ; a", "IFS=a", "export A=1", "for PATH in .; do a; done", "read PATH", "unset PATH"),
        *("https_proxy=a", "declare -i x", "a {PATH}>f", "a ${PATH:=.}", "LC_ALL=zh_CN.GBK", "a[0]=1"),
        *("a $((x))", "((x))", "a $[x]", "a ${x[y]}", "a ${x:y}", "a ${!x}", "a ${x@P}", "let x"),
        *("[[ a -eq b ]]", "[[ -v a ]]", "test -v 'a[$(b)]'", "[ $x ]", '[ "$x" "$y" ]', "wait -p x"),
        *("printf -v x a", "printf %n PATH", 'printf "$x" a', "a {$,}{x@P}", "a {Z..a}'$(b)'"),
        *("a </dev/tcp/host/1", 'a <"$x"', "a >&'$(b)'", "a >&-b", "if [[ a ]] then b ]]; fi"),
        *("a\\\nb", 'a "$\\\n(b)"', "a `b \\`c\\``", "a\rb", "a\u00a0b", "a '\0'", 'a $"b"'),
        *("a <()", 'a "`b "{c,d}"`"'),
        *("a <<E\nE\\\n\nb\nE", "a $(b <<E\nE)\nc\nE\n)", "a \"$(b <<'E'\n)$(c)\nE\n)\""),
    ],
)
def test_what_may_do_more_than_it_shows_is_unclear(text):
    assert parse_line(text).unclear


@pytest.mark.parametrize(
    "text", ["$a; git push", "f() { git push; }", "git push; )", "a ${x:-$(git push)}", "zsh -c 'git push'"]
)
def test_an_unclear_line_still_lists_what_was_found(text):
    assert "git push" in commands(parse_line(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a >b >>c 2>d &>e >|f <>g <h", [*((name, True) for name in "bcdefg"), ("h", False)]),
        ("a 2>&1 >&2 <&- >/dev/null 2>/dev/stdout <<<b < <(c)", []),
        ("{ a; } >b; >c", [("b", True), ("c", True)]),
        ("a $(<b) >out/$(c)x", [("b", False), ("<out/$(c)x>", True)]),
        ("bash -c 'a >b'", [("b", True)]),
    ],
)
def test_redirects_to_files_are_listed(text, expected):
    assert [(shown(r.target), r.writes) for r in parse_line(text).redirects] == expected


def test_folders_are_listed_in_order():
    line = parse_line("cd a; pushd b; env -C c d; for x in 1 2; do cd /e; done")
    assert line.folders == tuple(Word(name, True) for name in ("a", "b", "c", "/e"))


@pytest.mark.parametrize(
    "text", ["cd", "cd -", "cd ~", "popd", "pushd +1", "find -execdir a {} +", "while a; do eval cd ..; done"]
)
def test_a_folder_that_cant_be_known_is_not_literal(text):
    assert [folder.literal for folder in parse_line(text).folders] == [False]


@pytest.mark.parametrize(
    "piece",
    ["a|", ")", "$(", '"$(', "(", "${", "{,", "[", "eval ", "nice ", "<<a ", "a <<E\n$(", "\ud800"],
)
def test_a_huge_or_deep_line_is_given_up_on(piece):
    assert parse_line(piece * (LIMIT // len(piece))).unclear


def test_a_huge_here_document_is_clear():
    assert parse_line("cat >f <<'E'\n" + "(x)\n" * (LIMIT // 4) + "E").unclear is None
