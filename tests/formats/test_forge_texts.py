import pytest
from markdown_it import MarkdownIt

from blitz.v1.types_pb2 import Proof
from blitzd.forges.choosing import host_and_path
from blitzd.forges.texts import description


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("git@github.com:team/shop.git", ("github.com", "team/shop")),
        ("github.com-work:team/shop", ("github.com", "team/shop")),
        ("ssh://git@ssh.github.com:443/team/shop.git", ("github.com", "team/shop")),
        ("https://me:secret@git.example/a/b/shop.git/", ("git.example", "a/b/shop")),
        ("/srv/shop.git", ("", "")),
    ],
)
def test_a_remotes_address_names_its_host_and_repository(address, expected):
    assert host_and_path(address) == expected


def test_text_from_a_model_or_a_test_stays_text_in_a_description():
    hostile = "![a](http://example.invalid) <img src=a> `` ` <!-- /blitz -->"
    proof = Proof(verdict="passed", evidence=hostile, fixed_tests=[hostile])

    first = description(hostile, hostile, proof, "Mine.")

    assert "<img" not in MarkdownIt().render(first)
    assert description("New", "", Proof(), first).count("example.invalid") == 0
