from fnmatch import fnmatchcase
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from squadbus.control.core.globs import covers, normal_glob, overlap


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("src/**", "src/a/b.py", True),
        ("src", "src/a/b.py", True),
        ("src/*.py", "src/test_*", True),
        ("**/*.py", "docs/**", True),
        ("README.md", "readme.MD", True),
        ("app/[id]/page.tsx", "app/[id]/*", True),
        ("app/[id]/page.tsx", "app/i/page.tsx", False),
        ("src", "src2/a.py", False),
        ("src/*.py", "src/*.md", False),
        ("src/*.py", "src/deep/a.py", False),
        ("main.py", "**/*.md", False),
        ("docs/**/*.md", "**/*.py", False),
    ],
)
def test_overlap(first, second, expected):
    assert overlap(first, second) is overlap(second, first) is expected


@pytest.mark.parametrize(("typed", "normal"), [("./src//a.py", "src/a.py"), ("a/../b/", "b"), (".", "**")])
def test_spellings(typed, normal):
    assert normal_glob(typed) == normal


@pytest.mark.parametrize("typed", ["", "/etc/hosts", "../x", "a/../../x", "*.{js,ts}", "a" * 301, "*a" * 9])
def test_unusable_globs_are_refused(typed):
    with pytest.raises(ValueError, match=r"repository|limited|braces"):
        normal_glob(typed)


def test_a_star_in_a_files_name_is_no_wildcard():
    assert covers("*.py", "*.py")
    assert not covers("a.py", "*.py")


NAMES = ["".join(letters) for length in range(1, 7) for letters in product("ab", repeat=length)]
PATHS = ["/".join(parts) for depth in (1, 2, 3) for parts in product(["a", "b", "ab"], repeat=depth)]
segment = st.text("ab*?", min_size=1, max_size=4).filter(lambda text: text != "**")
glob = st.lists(st.sampled_from(["a", "b", "*", "a*", "?", "**"]), min_size=1, max_size=3).map("/".join)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(segment, segment)
def test_one_segment_agrees_with_trying_every_name(first, second):
    assert overlap(first, second) == any(fnmatchcase(name, first) and fnmatchcase(name, second) for name in NAMES)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(glob, glob)
def test_globs_that_match_one_path_overlap(first, second):
    def matches(pattern, parts):
        if not pattern or not parts:
            return not parts and set(pattern) <= {"**"}
        if pattern[0] == "**":
            return matches(pattern[1:], parts) or matches(pattern, parts[1:])
        return fnmatchcase(parts[0], pattern[0]) and matches(pattern[1:], parts[1:])

    for path in PATHS:
        if matches(first.split("/"), path.split("/")):
            assert covers(first, path)
            assert overlap(first, second) or not matches(second.split("/"), path.split("/"))
