import pytest

from blitzctl.batch_file import LineError, Option, read_list

CHECKLIST = """---
title: Tonight
---
# Tonight

Some words about the list.

- [X] Done
  - [ ] Its own part
- Cart
    * [ ] Fix the total

      It rounds down:
      ```
      - [ ] not an item
      ```
<!--
- [ ] Put off
-->
1. [] Rename it
"""


def prompts(text, name="stdin"):
    return [(item.line, item.prompt) for item in read_list(text.encode(), name).items]


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_checklist_gives_its_open_boxes_with_their_indented_text(saved):
    assert prompts(saved(CHECKLIST), "TODO.MD") == [
        (11, "Fix the total\n\nIt rounds down:\n```\n- [ ] not an item\n```"),
        (20, "Rename it"),
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("stdin", "Fix: a\n\n  \nb \U0001f600\n"),
        ("a.md", "# List\nAbout it.\n- Fix: a\n- b \U0001f600"),
        ("a.yaml", "- 'Fix: a'\n- Prompt: b \U0001f600"),
        ("stdin", "items:\n- 'Fix: a'\n- b \U0001f600"),
        ("stdin", '[\n\t"Fix: a",\n\t{"prompt":"b \\ud83d\\ude00"}]'),
    ],
)
def test_every_form_gives_the_same_items(name, text):
    assert [prompt for _, prompt in prompts(text, name)] == ["Fix: a", "b \U0001f600"]


def test_no_line_of_a_plain_list_is_dropped_without_a_word():
    plain, prose = read_list(b"a\nb\n---\n- c\n# TODO: d\n", "a.txt"), read_list(b"# List\na\n- b\n", "a.md")

    assert ([item.prompt for item in plain.items], plain.left_out, prose.left_out) == (
        ["a", "b", "c"],
        [5],
        [2],
    )


def test_what_may_be_meant_as_a_box_is_named_if_it_is_left_out():
    work = read_list("Prose\n- [\xa0]\xa0a\n-[ ] b\n- c\n- Group\n  - [ ] d\n".encode(), "a.md")

    assert ([item.prompt for item in work.items], work.left_out) == (["a", "d"], [3, 4])


def test_the_files_own_cost_cap_is_for_the_whole_list():
    work = read_list(b"max_cost_usd: 20\nitems: [a]", "a.yml")

    assert (work.cap, work.items[0].options) == (Option(1, ["20"]), {})


def test_options_stay_as_written_and_the_files_own_are_defaults():
    [item] = read_list(
        b"check: no\nbase: a\nitems:\n- {prompt: a, base: 1.10, Max_Turns: 3, allow: [a, b]}", "a.yml"
    ).items

    assert item.options == {
        "check": Option(1, ["no"]),
        "base": Option(4, ["1.10"]),
        "max-turns": Option(4, ["3"]),
        "allow": Option(4, ["a", "b"]),
    }


@pytest.mark.parametrize(
    ("name", "data", "error"),
    [
        ("a.md", b"- [ ] a\n- [ ] \n", "empty"),
        ("a.md", b"a\ncaf\xe9", "not UTF-8"),
        ("a.json", b'["a",\n]', "not JSON"),
        ("a.yaml", b"- a\n- Fix: it", "holds a colon"),
        ("a.yaml", b"- prompt: a\n  prompt: b", "twice"),
        ("a.yaml", b"- a\n- *b", "not YAML"),
        ("a.yaml", b"\nprompt: a", "a list of items"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(name, data, error):
    with pytest.raises(LineError, match=error) as raised:
        read_list(data, name)

    assert raised.value.line == 2
