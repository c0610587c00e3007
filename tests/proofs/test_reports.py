import pytest

from blitzd.worktrees.proofs.reports import read_report

OUTPUTS = {
    "tap": "ok 1 - a\nnot ok 2 - b\nok 3 - c # SKIP later\n# pass 1\n# fail 1",
    "go": "--- PASS: a (0.00s)\n--- FAIL: b (0.01s)\n    --- SKIP: c (0.00s)",
    "cargo": "test a ... ok\ntest b - should panic ... FAILED\ntest c ... ignored\n"
    "test result: FAILED. 1 passed; 1 failed",
    "unittest": "x (a) ... ok\nx (b) ... FAIL\nx (c) ... skipped 'no'\n\n"
    "Ran 3 tests in 0.1s\n\nFAILED (skipped=1)",
}
JUNIT = b"""\xef\xbb\xbf<testsuites><testsuite><testcase name="a"/><testcase name="b"><error/></testcase>
<testcase name="c"><skipped/></testcase></testsuite></testsuites>"""
EXPECTED = {"a": "passed", "b": "failed", "c": "skipped"}


@pytest.mark.parametrize("runner", OUTPUTS)
@pytest.mark.parametrize("line_end", ["\n", "\x1b[0m\r\n"])
def test_each_runners_output_names_its_tests(runner, line_end):
    report = read_report(OUTPUTS[runner].replace("\n", line_end))

    assert (report.outcomes, report.ran, report.names_all) == (EXPECTED, 2, True)


def test_a_report_file_counts_for_more_than_the_output():
    assert read_report("ok 1 - other", JUNIT).outcomes == EXPECTED
    assert read_report(
        "", b'{"Action": "fail", "Package": "p", "Test": "T"}\n{"Action": "fail"}'
    ).outcomes == {"p::T": "failed"}


def test_a_broken_report_names_nothing():
    assert not read_report("", b"<testsuite><testcase").names_all


def test_plain_go_test_tells_which_packages_ran():
    report = read_report(
        "ok  \ta\t0.1s\nFAIL\tb\t0.1s\nok  \tc\t0.1s [no tests to run]\n?   \td\t[no test files]"
    )

    assert report.packages == {"a": True, "b": False}
