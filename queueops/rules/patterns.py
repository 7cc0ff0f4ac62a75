"""The text of a search as regular expressions, in the syntax that Python and every database share.

The databases disagree on what "ignore case" means beyond ASCII, so each letter is spelled out in its cases.
"""

import json
import re

from queueops.rules.failures.messages import ANY_WORD, BLANK

# What a row, a job's page and a stored payload put around and between values, each in its own way.
_GAP = r"""[\s"'\\=\:,\{\}\[\]]"""
_STORED_GAP = f"{_GAP}{_GAP[:-1]}nrt]*"  # JSON writes a line break or a tab as a backslash and a letter.
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d"  # A phone types these for straight ones.
_PAIR = re.compile(r"""\w(\s*=|["']\s*:)[\s"'\[{]*[^\s"'\\=:,{}\[\]]""")  # name=value, or "name": value
_EMPTY_VALUE = re.compile(r"""["']?([\w-]+)["']? ?[=:] ?(""|'')""")
_ANY_VALUE = r'[^\s"]*'  # for the blank in a cause's message


def in_text(sought: str) -> str:
    """Matches the words in any case, whichever gaps are between them. A gap at either end marks a word's edge."""
    words = [_word_in_any_case(word) for word in _words(sought)]
    if not any(words):
        return re.escape(sought)
    before = "" if words[0] else f"(?:^|{_GAP})"
    after = "" if words[-1] else f"(?:{_GAP}|$)"
    return before + f"{_GAP}+".join(filter(None, words)) + after


def exactly(sought: str) -> re.Pattern[str]:
    """What counts as a match: ``in_text``, except that ``name=value`` finds no longer name and no longer value.

    The pattern is for Python alone. The databases only rule jobs out.
    """
    if empty := _EMPTY_VALUE.fullmatch(sought):
        return re.compile(r"(?<![\w-])" + _word_in_any_case(empty[1]) + "[\"']? ?[=:] ?(\"\"|'')")
    is_cut_short = sought.count('"') % 2  # in the middle of a value, as the arguments of a row can be
    if is_cut_short or not _PAIR.search(sought):
        return re.compile(in_text(sought))
    *first, last = [_word_in_any_case(word) for word in _words(sought) if word]
    start = "".join(f"{word}{_GAP}+" for word in first)
    # A value that JSON has put in quotes ends only with them. Any other ends where its word does.
    in_quotes = f'{last}"'
    bare = rf"""(?<!": "){last}(?![\w@]|[-.:/]\w)"""
    not_in_a_list = "" if "[" in sought else r'(?<!\[)(?<!\[")'
    return re.compile(rf"(?<![\w-]){start}{not_in_a_list}(?:{in_quotes}|{bare})")


def in_stored_json(sought: str) -> str:
    """Matches at least the ASCII JSON of whatever ``in_text`` matches.

    The pattern has no alternatives: on a large payload, those would take MySQL past its limit on backtracking.
    """
    words = ["".join(map(_escaped_in_any_case, word)) for word in _words(sought) if word]
    return _STORED_GAP.join(words) or _GAP


def is_in_json(pattern: re.Pattern[str], text: str) -> bool:
    """Whether the pattern matches the JSON as it is shown, or with its escaped line breaks and tabs read as gaps."""
    if pattern.search(text):
        return True
    if "\\" not in text:
        return False
    with_gaps = re.sub(r"\\[nrt\\]", " ", text)
    return bool(pattern.search(with_gaps))


def _words(sought: str) -> list[str]:
    return re.split(f"{_GAP}+", sought, flags=re.ASCII)


def _cases(character: str) -> list[str]:
    if character in _CURLY_QUOTES:
        return ['"', "'", character]
    return sorted({case for case in (character, character.lower(), character.upper()) if len(case) == 1})


def _word_in_any_case(word: str) -> str:
    return "".join(map(_in_any_case, word))


def _in_any_case(character: str) -> str:
    if character in (BLANK, ANY_WORD):
        return _ANY_VALUE
    cases = _cases(character)
    # MariaDB compares bytes, so a set such as [ab] cannot hold a letter that takes several bytes.
    return _one_of(cases) if "".join(cases).isascii() else f"(?:{'|'.join(cases)})"


def _escaped_in_any_case(character: str) -> str:
    if character in (BLANK, ANY_WORD):
        return _ANY_VALUE
    escapes = [json.dumps(case)[1:-1] for case in _cases(character)]
    if len(set(map(len, escapes))) > 1:  # The Turkish dotless i is one of the few whose other case is in ASCII.
        return f"(?:{'|'.join(map(re.escape, escapes))})"
    return "".join(_one_of(sorted(set(place))) for place in zip(*escapes, strict=True))


def _one_of(characters: list[str]) -> str:
    return f"[{''.join(characters)}]" if len(characters) > 1 else re.escape(characters[0])
