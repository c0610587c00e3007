import pytest

from blitzd.policy.shell.parser import parse_line
from blitzd.policy.shell.patterns import Match, allows, catches, narrow_pattern


def part(text):
    return parse_line(text).parts[-1]


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("git status", "git 'status'", True),
        ("git status", "git status -s", False),
        ("git *", "./git status", False),
        ("pytest *", "pytest", True),
        ("pytest *", "pytest -q $x", True),
        ("pytest *", "CI=1 pytest", True),
        ("pytest *", "A=1 pytest", False),
        ("*", "A=1 pytest", False),
        ("A=1 pytest *", "env A=1 pytest", True),
        ("A=* pytest", "A=$x pytest", True),
        ("A=$x pytest", "A=$x pytest", False),
        ("a * z", "a b c z", True),
        ("a * z", "a z $x", False),
        ("npm run test:*", "npm run test:unit", True),
        ("npm run test:*", "npm run test:$x", False),
        ("a b*b", "a b", False),
        ("scripts/*", "scripts/../../a", False),
        (r"a \*", "a '*'", True),
        (r"a \*", "a b", False),
        (r"a \*", "a *", False),
        ("a 'b c'", "a b c", False),
    ],
)
def test_allowing_is_word_for_word(pattern, text, expected):
    assert allows(pattern, part(text)) is expected


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("git push", "git -C . push", Match.YES),
        ("git push", "/usr/bin/GIT --git-dir x push origin main", Match.YES),
        ("git push", "env A=1 git push", Match.YES),
        ("git push", "git --no-advice --attr-source HEAD push", Match.YES),
        ("git push", "git stash push", Match.NO),
        ("git push", "git -C push status", Match.NO),
        ("git push", "git commit -m push", Match.NO),
        ("git push", 'git commit -m "$M"', Match.NO),
        ("git push", "git -c alias.x=push x", Match.MAYBE),
        ("git push", "git $x", Match.MAYBE),
        ("git push", "git -C $x status", Match.MAYBE),
        ("git push", "xargs git", Match.MAYBE),
        ("git push --force", "git push origin -uf", Match.YES),
        ("git push --force", "git push origin", Match.NO),
        ("git push --force", "git push origin $x", Match.MAYBE),
        ("git reset --hard", "git reset --ha", Match.YES),
        ("rm -rf *", "rm -fr x", Match.YES),
        ("rm -rf *", "rm -r x -f", Match.YES),
        ("rm -rf *", "rm -R --force x", Match.YES),
        ("rm -rf *", "rm -f x", Match.NO),
        ("rm -rf *", "rm -f build/*.o", Match.NO),
        ("rm -rf *", "rm -f *", Match.MAYBE),
        ("rm -rf build", "rm -rf a ./build/", Match.YES),
        ("rm -rf ~", "rm -rf ~", Match.YES),
        ("a --env prod", "a --env=prod", Match.YES),
        ("a --env=prod", "a --env prod", Match.YES),
        ("a --env=prod", "a --env=dev", Match.NO),
        ("curl -X POST", "curl -XPOST a", Match.MAYBE),
        ("find -delete", "find -depth -links 1", Match.NO),
        ("kubectl delete", "kubectl -n a delete b", Match.YES),
        ("scripts/*", "./scripts/a", Match.YES),
        ("scripts/*", "ls", Match.NO),
        ("*", "A=1 /bin/ls", Match.YES),
    ],
)
def test_catching_is_generous(pattern, text, expected):
    assert catches(pattern, part(text)) is expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pytest -q $x", "pytest *"),
        (".venv/bin/python -m pytest a", ".venv/bin/python -m pytest *"),
        ("npm run build -- -w", "npm run build *"),
        ("A='b c' cargo test", "A='b c' cargo test *"),
        ("git commit -m a", "git commit *"),
        ("make test", "make test"),
        ("git push origin", "git push origin"),
        ("python a.py", "python a.py"),
        ("rm '*' 'a b' '' 'c\\*' ../d", "rm \\* 'a b' '' 'c\\'\\* ../d"),
        ("rm *", None),
        ("npm run $x", None),
        ("A=$x pytest", None),
    ],
)
def test_the_offered_rule_is_narrow(text, expected):
    assert narrow_pattern(part(text)) == expected
    assert expected is None or allows(expected, part(text))
