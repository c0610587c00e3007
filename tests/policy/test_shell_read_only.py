import pytest

from blitzd.policy.shell.parser import parse_line
from blitzd.policy.shell.read_only import is_read_only, names_files, reads_beyond_arguments


def part(text):
    return parse_line(text).parts[-1]


@pytest.mark.parametrize(
    "text",
    [
        *("ls -la $x", "cat *", "xargs grep -n x", "cd a", '[ -f "$x" ]', "LC_ALL=C sort -rn -k2 a"),
        *("sort src/*.txt", 'sort -- "$f"', "uniq -c a", "rg -n --pre-glob x y", "tree -L 2", "file a"),
        *("find . -name '*.py' -o -type d", "find ~/a", "date -u +%F", "command -v a", "env", "jq . a"),
        *("sed -n '1,20p;$p' a", "sed -n '/^a/,/[[:space:]]b/{p;q}' a", "sed -E -e 's|a/|b|g' a"),
        *("git status -s", "git -C a --no-pager log --oneline -5", 'git diff HEAD -- "$f"', "git show a:b"),
        *("git branch -avv", "git branch --list 'a*'", "git tag", "git remote -v", "git stash list"),
        *("git config --get a.b", "git config a.b", "git reflog -5", "python3 --version", "node -v"),
    ],
)
def test_these_only_read(text):
    assert is_read_only(part(text))


@pytest.mark.parametrize(
    "text",
    [
        *("touch a", "./ls", "/bin/ls", "LS", "A=1 ls", "env LD_PRELOAD=a ls", "awk 1 a", "tee a"),
        *("sort -o a", "sort -uoa", "sort a --out=b", "sort --comp=a", "sort *", "sort -t -- $x"),
        *("xargs sort", "uniq a b", "uniq a -c", "uniq src/*", "uniq - b", "tree -ao b", "file -C"),
        *("sed -i p a", "sed p a -i", "sed -ni p", "sed -f a", "sed 'w a'", "sed 1e", "sed s/a/b/e"),
        *("sed 's/a/b/w c'", "sed 's/[/]/p/w a/p'", "sed 'w a' -e p", "sed -e p -e 'r a'", 'sed "1$x"'),
        *("find -delete", "find -fprintf a b", 'find "$x"', "rg --pre a b", "rg -z a", "fd -x a"),
        *("date -s now", "date 0101", "hostname a", "printf -v a b", "test -v 'a[$(b)]'", "set -a"),
        *("git", "git push", "git $x", "git -c a=b log", "git -p log", "git log --output=a", "git log $x"),
        *("git diff --ext", "git grep -nOa b", "git log --help", "git branch a", "git branch -D a"),
        *("git branch -v a", "git branch --list -d a", "git tag a", "git stash", "git remote show a"),
        *("git config a.b c", "git config edit", "git config --unset a.b", "git reflog expire --all"),
        *("git symbolic-ref HEAD a", "python --version a", "python -v", "yarn --version"),
    ],
)
def test_these_may_do_more(text):
    assert not is_read_only(part(text))


@pytest.mark.parametrize(
    "text",
    [
        *("grep -rn a", "grep --rec a", "grep -d recurse a .", "rg a", "diff a b", "cat $x", "xargs cat"),
        *("wc --files0-from=a", "sha256sum -c a", "jq 'import \"a\" as $a; $a'", "unknown"),
        *("git diff", "git diff --stat -p", "git show", "git show --stat a:b", "git log -p", "git grep a"),
        *("git status -v", "git stash show", "git stash list -p", "git cat-file -p a", "git config -l"),
    ],
)
def test_these_may_print_files_that_they_dont_name(text):
    assert reads_beyond_arguments(part(text))


@pytest.mark.parametrize(
    "text",
    [
        *("cat a", "grep -n a b", "ls -R $x", "find .", "echo $x", "rg --files", "wc -l src/*"),
        *("git status", "git log --oneline -5", "git diff --cached --stat", "git branch", "git ls-files"),
    ],
)
def test_these_print_no_other_files(text):
    assert not reads_beyond_arguments(part(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("echo a", False), ("sleep 1", False), ("cat a", True), ("./echo a", True), ("unknown a", True)],
)
def test_words_are_files_unless_known_not_to_be(text, expected):
    assert names_files(part(text)) is expected
