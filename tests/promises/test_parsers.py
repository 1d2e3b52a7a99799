"""Fuzzes Sayso's own parsers with seeded mutations of valid input. Each must return or raise a user-facing error."""

import json
from random import Random

import pytest

from desktop.agent.approval.policy import TaintState
from desktop.agent.providers.errors import classify_error
from desktop.agent.providers.wire import parse_arguments
from desktop.agent.tool import ToolError
from desktop.settings.file import SettingsError, SettingsFile
from desktop.tools.disk.globs import Glob
from desktop.tools.disk.paths import Paths
from desktop.tools.disk.text_encoding import decode_text_file
from desktop.tools.documents.base import markdown_tables
from desktop.tools.documents.email.headers import MailHeaders
from desktop.tools.documents.email.message import extract_eml_text
from desktop.tools.documents.spreadsheet import csv_escaping, formulas, values
from desktop.tools.documents.text.html import html_to_text
from desktop.tools.mail.imap import syntax
from desktop.tools.mail.imap.query import parse_query
from desktop.tools.mail.sending.outgoing_message import parse_addresses
from desktop.tools.mcp.configuration import importers
from desktop.tools.registry import iter_settings_sections
from desktop.tools.schedules import timing
from desktop.tools.skills import toolbox as skills_toolbox
from desktop.tools.web.addresses import get_hostname, normalize_url, reject_local_hostname
from desktop.ui.chat.timeline.segments import split_markdown

EDGE_CASE_FRAGMENTS = [
    *"\0\n\r\t \"'\\/|,;:=*?!@#$%&-_.~0()[]{}<>é本🙂\u202e\u2028²٣İß", "", "..", "**", "=?", "?=",
    "\r\n", "\n\n", "9" * 30, "9" * 5000, "-1", "1e999", "null", "[]", "{}", "true",
    "(" * 300, "[" * 3000, "<div>" * 300, "x" * 300,
]  # fmt: skip
MAIL = (
    'From: =?utf-8?q?Zo=C3=AB?= <zoe@example.com>\nTo: "Doe, J" <j@example.com>, team: a@b.example;\n'
    "Date: Mon, 5 Jan 2026 09:00:00 +0100\nSubject: =?iso-8859-1?b?R3L832U=?=\nMessage-ID: <1@example.com>\n"
    'References: <0@example.com>\nContent-Type: multipart/mixed; boundary="b"\n\n--b\n'
    "Content-Type: text/html; charset=utf-8\nContent-Transfer-Encoding: quoted-printable\n\n<p>H=C3=A9</p>\n--b\n"
    "Content-Type: text/plain; format=flowed\n\nOn Monday, Ann wrote:\n> Hello \n> there\n--b\n"
    "Content-Disposition: attachment; filename*=utf-8''a%20b.txt\nContent-Transfer-Encoding: base64\n\naGk=\n--b--\n"
)
HTML = (
    '<h1>A</h1><ol start="3"><li><a href="http://a.example/">b</a><ul><li>c</ul></ol><pre>d\n e</pre><img alt="f">'
    '<table><tr><th colspan="2">g<tr><td rowspan="2">h<td style="display:none">i</table><blockquote>j<br>&#107;'
)
SETTINGS = (
    'model = "a/b"\nfolders = ["~/Documents"]\nmax_steps = 5\n[providers.a]\nkind = "openai-compatible"\n'
    'base_url = "http://127.0.0.1:1/v1"\n[mail.m]\naddress = "a@b.example"\nimap = "imaps://127.0.0.1:993"\n'
    'smtp = "smtp://127.0.0.1:587"\nsend_delay = 1\n[web]\nsearch = "searxng"\nbase_url = "http://127.0.0.1:2"\n'
    '[mcp.n]\ncommand = "npx"\nargs = ["-y"]\n'
)
SERVERS = {"a": {"command": "npx", "args": ["-y", "b"], "env": {"KEY": "c"}}, "d": {"url": "https://e.example/mcp"}}


def parse_headers(text, directory):
    mail_headers = MailHeaders(text.encode())
    return (
        mail_headers.get_decoded("subject"),
        mail_headers.get_addresses("to"),
        mail_headers.get_addresses("from"),
        mail_headers.get_message_ids("references"),
        mail_headers.date,
    )


def match_glob(text, directory):
    pattern = Glob.from_pattern(text, include_hidden=False)
    return pattern.name_matcher("a.txt"), pattern.overlaps_path(["a", "b.txt"])


def check_path_round_trip(text, directory):
    paths = Paths(lambda: ["~/Documents"], [])
    assert not paths.get_protection_reason(resolved_path := paths.resolve(text, write=True), write=True)
    assert paths.resolve(paths.show(resolved_path), write=True) == resolved_path


def load_settings(text, directory):
    (directory / "settings.toml").write_text(text, "utf-8")
    return SettingsFile(directory / "settings.toml", iter_settings_sections).load_settings()


def parse_skill(text, directory):
    (directory / skills_toolbox.SKILL_FILE_NAME).write_text(text, "utf-8")
    return skills_toolbox._parse_skill.__wrapped__(directory, (0, 0))


def check_text_round_trip(text, directory):
    for encoding in ("utf-8-sig", "utf-16"):
        if file := decode_text_file(data := text.encode(encoding)):
            assert file.to_bytes() == data


def adapt_parser(function, *extra_arguments):
    """Adapt `function` to the `(text, directory)` signature that PARSERS uses."""
    return lambda text, directory: function(text, *extra_arguments)


PARSERS = {
    "mail": (lambda text, _: extract_eml_text(text.encode()), MAIL),
    "mail headers": (parse_headers, MAIL.partition("\n\n")[0]),
    "mail query": (
        adapt_parser(parse_query),
        'from:ann (a OR "b c") -is:unread after:2026-01-31 has:attachment filename:*.pdf',
    ),
    "recipients": (
        lambda text, _: parse_addresses("To", [text]),
        '"Doe, Zoë" <zoe@bücher.example>; a@b.example, C <c@d.example>',
    ),
    "IMAP reply": (
        lambda text, _: syntax.parse_response([text.encode()]),
        r'1 (UID 2 FLAGS (\Seen) BODY[HEADER (TO)] "a\"b" NIL)',
    ),
    "HTML": (adapt_parser(html_to_text), HTML),
    "markdown": (
        adapt_parser(split_markdown),
        "# A\n\n1. b\n   - c\n\n```py\nd\n```\n\n| e | f |\n|---|---|\n| g | h |\n\n> i",
    ),
    "markdown tables": (
        adapt_parser(markdown_tables.parse_tables),
        "## Sheet\n| A | B |\n|---|--:|\n| **1** | a\\|b |\n\n| C |\n|-|\n| 2 |",
    ),
    "CSV": (adapt_parser(csv_escaping.escape_formulas, ()), 'a,"b ""c""",=1+2\r\n"=d\ne";-3\t@f'),
    "formula": (
        lambda text, _: [*formulas.iter_references(text), formulas.shift_references(text, 1, 1)],
        "=SUM('A b'!$B$2:C9,D:D)+E1",
    ),
    "cell": (adapt_parser(values.parse_cell_value), "-$1,234.50%"),
    "date cell": (adapt_parser(values.parse_cell_value), "2026-01-31 09:30:15"),
    "number format": (
        lambda text, _: values.create_number_formatter(text, values.EPOCH)(-1234.5),
        '[$€-407]#,##0.00" x";[h]:mm',
    ),
    "glob": (match_glob, "**/a[0-9]?/*.{jpg,{png,gif}}"),
    "path": (check_path_round_trip, "~/Documents/../Other/./.git/../a.txt"),
    "address": (
        lambda text, _: reject_local_hostname(get_hostname(normalize_url(text))),
        "http://u@a.example:80/b?c=%20#d",
    ),
    "typed address": (
        lambda text, _: TaintState(user_text=text).is_user_provided_url(text),
        "See (a.example:80/b), or http://c.example.",
    ),
    "cron": (lambda text, _: timing.describe_time_spec(timing.validate_time_spec(text)), "0,30 8-17/2 L * mon-fri"),
    "date": (lambda text, _: timing.format_next_runs(timing.validate_time_spec(text)), "2099-01-31 09:30"),
    "settings": (load_settings, SETTINGS),
    "skill": (parse_skill, '---\nname: "tidy"\ndescription: >-\n  When: asked\n---\nSort by year.'),
    "MCP configuration": (adapt_parser(importers.import_from_text, {}), json.dumps({"mcpServers": SERVERS})),
    "MCP command": (adapt_parser(importers.import_from_text, {}), 'KEY=a npx -y "some server" --port 1'),
    "arguments": (adapt_parser(parse_arguments), '{"a": [1, 2.5e3, {"b": null}], "c": "\\ud83d"}'),
    "error body": (
        adapt_parser(classify_error, 400),
        '{"error": {"message": "prompt is too long: 5 tokens > 4", "code": 400}}',
    ),
    "text file": (check_text_round_trip, "one\r\ntwo\nthree\r"),
}


def mutate_text(text, random):
    for _ in range(random.randint(1, 4)):
        start = random.randrange(len(text) + 1)
        end = start + random.choice([0, 0, 1, 1, 3, 10, 60])
        fragment = text[random.randrange(len(text) + 1) :][: random.randrange(30)]
        text = text[:start] + random.choice([fragment, *random.sample(EDGE_CASE_FRAGMENTS, 3)]) + text[end:]
    return text


@pytest.mark.parametrize("round_count", [100, pytest.param(3000, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", PARSERS)
def test_any_input_returns_or_raises_a_user_facing_error(tmp_path, name, round_count):
    (parse, valid_input) = PARSERS[name]
    random = Random(name)
    parse(valid_input, tmp_path)
    for _ in range(round_count):
        text = mutate_text(valid_input, random)
        try:
            parse(text, tmp_path)
        except (ToolError, SettingsError) as error:
            assert str(error)
        except Exception as error:
            error.add_note(f"The input was {text!r}")
            raise
